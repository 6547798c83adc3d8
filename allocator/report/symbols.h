#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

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
  struct Function {
    std::uintptr_t offset = 0;
    std::uintptr_t bytes = 0;
    std::uint32_t name = 0;  // Into Table::names.
  };
  struct Table {
    std::vector<Function> functions;  // By offset.
    std::vector<char> names;
  };

  // Gives an empty table for a file that cannot be read.
  static Table Read(const std::string& path);

  std::map<std::string, Table> tables_;  // By path.
};

}  // namespace cucache::detail
