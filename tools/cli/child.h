// Runs a program so that the command's caller cannot tell it from the program
// itself.
#pragma once

#include <string>
#include <vector>

namespace cucache::cli {

// How a program ended.
struct ChildOutcome {
  bool started = true;
  int status = 0;  // As a shell gives it: 127 is not found, 128 + N a signal.
  int signal = 0;  // The one that killed it, if any.
};

// The file that a shell would run for `name`, or "" if there is none.
std::string FindProgram(const std::string& name);

// Runs `words` in this process's environment, and passes on the signals that
// this process is sent. If this process is killed, so is the program.
ChildOutcome RunToEnd(const std::vector<std::string>& words);

// Dies of the program's signal, or else returns its exit status.
int EndLike(const ChildOutcome& outcome);

}  // namespace cucache::cli
