// The arguments that the trace commands share. Each object must outlive the
// command that it is added to.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tools/cli/flags.h"
#include "trace/read/load.h"
#include "trace/replay/replay.h"

namespace cucache::cli {

// --device, --max-size and --max-events.
void AddLoadFlags(CLI::App& command, trace::LoadOptions* options);

// Which trace, and how much of it.
class TraceArguments {
 public:
  void AddTo(CLI::App& command);
  const std::string& path() const { return path_; }
  // Writes the trace's warnings to standard error.
  trace::Trace Load() const;
  // Runs `work`, and makes sure that what it throws names a file.
  void NamingTheFile(const std::function<void()>& work) const;

 private:
  std::string path_;
  trace::LoadOptions options_;
};

// Where to replay it, and with what options.
class AllocatorArguments {
 public:
  void AddTo(CLI::App& command);
  // The environment's options, changed by the flags. `input` is not recorded or
  // reported over.
  trace::ReplayOptions Resolve(const std::string& input);
  // Gives `replay` the recorded program's settings, but for those that a flag
  // or a variable has chosen.
  void Inherit(const trace::Trace& recorded,
               trace::ReplayOptions& replay) const;
  // After Resolve: why `auto` chose the simulator, or else empty.
  const std::string& why_simulated() const { return why_simulated_; }

 private:
  Backend ChooseBackend(Backend from_environment);

  std::optional<Backend> backend_;  // kDefault is `auto`.
  std::size_t capacity_ = 0;
  std::vector<std::pair<std::string, std::string>> settings_;
  std::string why_simulated_;
};

}  // namespace cucache::cli
