// How a subcommand describes itself. main.cc hands the descriptions to CLI11,
// which is slow to compile and so is included there alone.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "cucache/types.h"

namespace cucache::cli {

// Exit statuses. OutOfMemory gives the second and any other exception the
// third, with its message.
inline constexpr int kSuccess = 0;
inline constexpr int kDoesNotFit = 1;
inline constexpr int kBadInput = 2;

struct Argument {
  // "-o,--output"; or "TRACE", without a dash, for a positional one.
  std::string names;
  // What the help calls the value, as "SIZE"; empty for a switch.
  std::string value;
  std::string help;
  // Called if the argument is given. An exception refuses the value.
  std::function<void(const std::string&)> set;
  bool required = false;
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Argument> arguments;
  // Returns the exit status. It owns whatever the arguments set.
  std::function<int()> run;
  // For a command that runs a program: it gets the words after its flags.
  std::function<void(const std::vector<std::string>&)> set_program = nullptr;
};

// For Argument::set. These throw InvalidArgument.
std::uint64_t ParseCount(const std::string& text, std::uint64_t least,
                         std::uint64_t most);
double ParseNumber(const std::string& text);
Backend ParseBackend(const std::string& text);  // `auto` is kDefault.

}  // namespace cucache::cli
