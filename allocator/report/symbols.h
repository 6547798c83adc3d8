#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

struct backtrace_state;

namespace cucache::detail {

// Names the code of this process from its modules' symbol tables. dladdr would
// know only exported functions, which few of a program's own are.
class Symbols {
 public:
  struct Place {
    std::string function;  // Demangled; empty if the module is stripped of it.
    std::string module;    // Without its folder; empty for generated code.
    std::uintptr_t offset = 0;  // In the module, as addr2line takes it.
  };

  Place Find(std::uintptr_t address);

 private:
  // libbacktrace knows only the modules that were loaded when a state was made,
  // and cannot free one. So a new state is made only for a module that is seen
  // for the first time, and only if any has been loaded since the last.
  std::map<std::pair<std::string, std::uintptr_t>, backtrace_state*>
      states_;  // By a module's path and address.
  backtrace_state* newest_ = nullptr;
  std::uint64_t loads_ = 0;  // The loader's count when `newest_` was made.
};

}  // namespace cucache::detail
