#include "report/linkage.h"

#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string_view>

#include "base/messages.h"
#include "driver/toolkit.h"

namespace cucache::detail {
namespace {

// An ELF file, of which only the pages that are looked at are read.
class ElfImage {
 public:
  explicit ElfImage(const std::string& path) {
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return;
    if (struct stat facts{}; fstat(file, &facts) == 0) {
      const std::size_t size = facts.st_size;
      void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
      if (start != MAP_FAILED) bytes_ = {static_cast<char*>(start), size};
    }
    close(file);
  }
  ElfImage(const ElfImage&) = delete;
  ElfImage& operator=(const ElfImage&) = delete;
  ~ElfImage() {
    if (!bytes_.empty())
      munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  }

  // Empty if there is no such section.
  std::string_view Section(std::string_view name) const {
    const auto header = ItemAt<Elf64_Ehdr>(bytes_, 0);
    if (!bytes_.starts_with(ELFMAG) || header.e_ident[EI_CLASS] != ELFCLASS64) {
      return {};
    }
    const std::string_view table = From(bytes_, header.e_shoff);
    const auto contents = [&](const Elf64_Shdr& section) {
      return From(bytes_, section.sh_offset).substr(0, section.sh_size);
    };
    const auto names = contents(ItemAt<Elf64_Shdr>(table, header.e_shstrndx));
    for (std::size_t i = 0; i < header.e_shnum; ++i) {
      const auto section = ItemAt<Elf64_Shdr>(table, i);
      if (NameAt(names, section.sh_name) == name) return contents(section);
    }
    return {};
  }

  std::vector<std::string> Imports() const {
    const std::string_view symbols = Section(".dynsym");
    const std::string_view names = Section(".dynstr");
    std::vector<std::string> imports;
    for (std::size_t i = 0; i < symbols.size() / sizeof(Elf64_Sym); ++i) {
      const auto symbol = ItemAt<Elf64_Sym>(symbols, i);
      if (symbol.st_shndx != SHN_UNDEF) continue;
      const std::string_view name = NameAt(names, symbol.st_name);
      if (name.find("cu") != std::string_view::npos || name == "dlopen") {
        imports.emplace_back(name);
      }
    }
    return imports;
  }

 private:
  static std::string_view From(std::string_view bytes, std::size_t offset) {
    return bytes.substr(std::min(offset, bytes.size()));
  }
  // All zeros if it lies past the end.
  template <typename Item>
  static Item ItemAt(std::string_view table, std::size_t index) {
    Item item{};
    const std::string_view rest = From(table, index * sizeof(Item));
    if (rest.size() >= sizeof(Item))
      std::memcpy(&item, rest.data(), sizeof(Item));
    return item;
  }
  static std::string_view NameAt(std::string_view names, std::size_t offset) {
    const std::string_view rest = From(names, offset);
    return rest.substr(0, rest.find('\0'));
  }

  std::string_view bytes_;
};

std::string FileNameOf(const std::string& path) {
  return std::filesystem::path(path).filename();
}

// CUDA's own parts and cucache's name every call, and make none of their own
// accord.
bool IsInfrastructure(const std::string& name) {
  return name.starts_with("libcuda.so") || name.starts_with("libcudart") ||
         name.starts_with("libnvidia-") || name.starts_with("libcucache.so") ||
         name.starts_with("libcucache-preload");
}

// 12 for libcudart.so.12.4.127; 0 for what is not a runtime.
int RuntimeMajorOf(const std::string& name) {
  const std::size_t version = name.find(".so.");
  return name.starts_with("libcudart") && version != std::string::npos
             ? static_cast<int>(std::strtol(&name[version + 4], nullptr, 10))
             : 0;
}

bool IsDriverCall(const std::string& name) {
  return name.starts_with("cu") && name[2] >= 'A' && name[2] <= 'Z';
}

Bypass BypassOf(const ElfImage& image,
                const std::vector<std::string>& imports) {
  const auto has = [&](const char* name) {
    return std::ranges::count(imports, name) > 0;
  };
  // A static runtime loads the driver with dlopen. Kernels that no shared
  // runtime registers give it away without a search through hundreds of MiB.
  if (has("dlopen") || image.Section(".dynsym").empty()) {
    const auto holds = [&](std::string_view part) {
      // A library as large as cuFFT keeps its constants in the second.
      for (const char* section : {".rodata", ".lrodata"}) {
        const std::string_view text = image.Section(section);
        if (!text.empty() && memmem(text.data(), text.size(), part.data(),
                                    part.size()) != nullptr) {
          return true;
        }
      }
      return false;
    };
    if (!image.Section(".nvFatBinSegment").empty() &&
        !has("__cudaRegisterFatBinary")) {
      return Bypass::kStaticRuntime;
    }
    if (holds("libcuda.so")) {
      // Its table of error names survives stripping.
      return holds("cudaErrorCudartUnloading") ? Bypass::kStaticRuntime
                                               : Bypass::kDriver;
    }
  }
  return std::ranges::any_of(imports, IsDriverCall) ? Bypass::kDriver
                                                    : Bypass::kNone;
}

std::string ReasonFor(const Linkage& linkage) {
  if (linkage.bypass == Bypass::kStaticRuntime) return "static runtime";
  if (linkage.bypass == Bypass::kDriver) return "driver API";
  return "CUDA " + std::to_string(linkage.runtime_major) +
         ", and this cucache is built for CUDA " +
         std::to_string(ToolkitMajor());
}

}  // namespace

std::vector<std::string> LoadedFiles() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* found) noexcept {
        const char* name = object->dlpi_name;
        try {
          static_cast<std::vector<std::string>*>(found)->push_back(
              std::filesystem::canonical(*name != '\0' ? name
                                                       : "/proc/self/exe"));
        } catch (const std::exception&) {
          // The kernel's own library has no file, and the loader's lock is
          // held.
        }
        return 0;
      },
      &paths);
  return paths;
}

std::vector<std::string> ImportsOf(const std::string& path) {
  if (IsInfrastructure(FileNameOf(path))) return {};
  return ElfImage(path).Imports();
}

Linkage LinkageOf(const std::string& path) {
  const std::string name = FileNameOf(path);
  if (const int major = RuntimeMajorOf(name);
      major != 0 && major != ToolkitMajor()) {
    return {.bypass = Bypass::kOtherRuntime, .runtime_major = major};
  }
  if (IsInfrastructure(name)) return {};
  const ElfImage image(path);
  const std::vector<std::string> imports = image.Imports();
  // The wrapper sees into a static runtime, and leaves this section behind.
  if (!image.Section(".cucache_wrap").empty()) return {.calls_cucache = true};
  return {.bypass = BypassOf(image, imports),
          .calls_cucache = std::ranges::any_of(imports, [](const auto& each) {
            return each.find("cucache") != std::string::npos;
          })};
}

std::vector<UnseenLibrary> UnseenAmong(const std::vector<std::string>& paths) {
  std::vector<UnseenLibrary> unseen;
  for (const std::string& path : paths) {
    const Linkage linkage = LinkageOf(path);
    if (linkage.bypass != Bypass::kNone) {
      unseen.push_back({path, ReasonFor(linkage)});
    }
  }
  return unseen;
}

std::string ListUnseen(const std::vector<UnseenLibrary>& unseen) {
  std::string list;
  for (const UnseenLibrary& library : unseen) {
    if (!list.empty()) list += ", ";
    list += Quote(FileNameOf(library.path)) + " (" + library.reason + ")";
  }
  return list;
}

}  // namespace cucache::detail
