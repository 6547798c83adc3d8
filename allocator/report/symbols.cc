#include "report/symbols.h"

#include <backtrace.h>
#include <cxxabi.h>
#include <link.h>

#include <cerrno>
#include <cstdlib>
#include <memory>
#include <span>

namespace cucache::detail {
namespace {

struct LoadedModule {
  std::uintptr_t address = 0;  // The one that is looked for.
  std::uintptr_t base = 0;
  const char* path = nullptr;  // Empty for the program itself.
  std::uint64_t loads = 0;     // How many modules the process has ever loaded.
};

int NoteIfItHolds(dl_phdr_info* info, std::size_t, void* wanted) {
  auto& module = *static_cast<LoadedModule*>(wanted);
  for (const Elf64_Phdr& part : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
    if (part.p_type == PT_LOAD &&
        module.address - info->dlpi_addr - part.p_vaddr < part.p_memsz) {
      module = {module.address, info->dlpi_addr, info->dlpi_name,
                info->dlpi_adds};
      return 1;
    }
  }
  return 0;
}

void NoteName(void* name, std::uintptr_t, const char* found, std::uintptr_t,
              std::uintptr_t) {
  *static_cast<const char**>(name) = found;
}

// A function that cannot be named is still known by its module and offset.
void IgnoreError(void*, const char*, int) {}

std::string Demangled(const char* name) {
  // A C function called `f` would come back as the type float.
  if (!std::string_view(name).starts_with("_Z")) return name;
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return plain ? plain.get() : name;
}

}  // namespace

Symbols::Place Symbols::Find(std::uintptr_t address) {
  LoadedModule module{address};
  if (dl_iterate_phdr(NoteIfItHolds, &module) == 0) return {"", "", address};
  const std::string path = module.path;

  backtrace_state*& state = states_[{path, module.base}];
  if (state == nullptr) {
    if (std::exchange(loads_, module.loads) != module.loads) {
      newest_ =
          backtrace_create_state(nullptr, /*threaded=*/0, IgnoreError, nullptr);
    }
    state = newest_;
  }
  const char* name = nullptr;
  if (state != nullptr)
    backtrace_syminfo(state, address, NoteName, IgnoreError, &name);
  return {name != nullptr ? Demangled(name) : "",
          path.empty() ? program_invocation_short_name
                       : path.substr(path.rfind('/') + 1),
          address - module.base};
}

}  // namespace cucache::detail
