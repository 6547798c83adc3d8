#include "report/symbols.h"

#include <cxxabi.h>
#include <link.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <span>

namespace cucache::detail {
namespace {

struct LoadedModule {
  std::uintptr_t address = 0;  // The one that is looked for.
  std::uintptr_t base = 0;
  const char* path = nullptr;  // Empty for the program itself.
};

int NoteIfItHolds(dl_phdr_info* info, std::size_t, void* wanted) {
  auto& module = *static_cast<LoadedModule*>(wanted);
  for (const Elf64_Phdr& part : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
    if (part.p_type == PT_LOAD &&
        module.address - info->dlpi_addr - part.p_vaddr < part.p_memsz) {
      module = {module.address, info->dlpi_addr, info->dlpi_name};
      return 1;
    }
  }
  return 0;
}

// Gives nothing if the file ends first.
template <typename T>
std::vector<T> ReadItems(std::ifstream& file, std::uint64_t offset,
                         std::uint64_t bytes) {
  const std::uint64_t size = file.seekg(0, std::ios::end).tellg();
  if (!file || offset > size || bytes > size - offset) return {};
  std::vector<T> items(bytes / sizeof(T));
  file.seekg(offset).read(reinterpret_cast<char*>(items.data()),
                          items.size() * sizeof(T));
  return file ? items : std::vector<T>();
}

std::string Demangled(const char* name) {
  // A C function called `f` would come back as the type float.
  if (!std::string_view(name).starts_with("_Z")) return name;
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return plain ? plain.get() : name;
}

}  // namespace

Symbols::Table Symbols::Read(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const auto header = ReadItems<Elf64_Ehdr>(file, 0, sizeof(Elf64_Ehdr));
  if (header.empty()) return {};
  const auto sections = ReadItems<Elf64_Shdr>(
      file, header[0].e_shoff, header[0].e_shnum * sizeof(Elf64_Shdr));
  // A stripped module keeps only what it exports.
  auto section = std::ranges::find(sections, SHT_SYMTAB, &Elf64_Shdr::sh_type);
  if (section == sections.end()) {
    section = std::ranges::find(sections, SHT_DYNSYM, &Elf64_Shdr::sh_type);
  }
  if (section == sections.end() || section->sh_link >= sections.size())
    return {};

  Table table;
  const Elf64_Shdr& names = sections[section->sh_link];
  table.names = ReadItems<char>(file, names.sh_offset, names.sh_size);
  table.names.push_back('\0');
  for (const Elf64_Sym& symbol :
       ReadItems<Elf64_Sym>(file, section->sh_offset, section->sh_size)) {
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_size != 0 &&
        symbol.st_name < table.names.size()) {
      table.functions.push_back(
          {symbol.st_value, symbol.st_size, symbol.st_name});
    }
  }
  std::ranges::sort(table.functions, {}, &Function::offset);
  return table;
}

Symbols::Place Symbols::Find(std::uintptr_t address) {
  LoadedModule module{address};
  if (dl_iterate_phdr(NoteIfItHolds, &module) == 0) return {"", "", address};
  const bool is_program = module.path[0] == '\0';
  const std::string path = is_program ? "/proc/self/exe" : module.path;
  Place place{"",
              is_program ? program_invocation_short_name
                         : path.substr(path.rfind('/') + 1),
              address - module.base};

  const auto [entry, is_new] = tables_.try_emplace(path);
  Table& table = entry->second;
  if (is_new) table = Read(path);
  const auto after = std::ranges::upper_bound(table.functions, place.offset, {},
                                              &Function::offset);
  if (after != table.functions.begin() &&
      place.offset - after[-1].offset < after[-1].bytes) {
    place.function = Demangled(&table.names[after[-1].name]);
  }
  return place;
}

}  // namespace cucache::detail
