// What a program's files say about its CUDA calls, without running them.
#pragma once

#include <string>
#include <vector>

#include "cucache/export.h"

namespace cucache::detail {

// How a file reaches a GPU other than through cucache's CUDA runtime.
enum class Bypass { kNone, kStaticRuntime, kDriver, kOtherRuntime };

struct Linkage {
  Bypass bypass = Bypass::kNone;
  int runtime_major = 0;  // With kOtherRuntime: the file is that runtime.
  bool calls_cucache = false;
};

struct UnseenLibrary {
  std::string path;
  std::string reason;  // "static runtime", for instance.
};

// The files that this process has loaded, itself included.
std::vector<std::string> LoadedFiles();

// The functions of CUDA's and cucache's that a file imports, and those by which
// it could load more. These two make nothing of a file that is not sound ELF.
std::vector<std::string> ImportsOf(const std::string& path);
CUCACHE_API Linkage LinkageOf(const std::string& path);

// Those of `paths` whose allocations cucache cannot see.
CUCACHE_API std::vector<UnseenLibrary> UnseenAmong(
    const std::vector<std::string>& paths);
// "libcublas.so.13" (static runtime), "libcufft.so.12" (driver API)
CUCACHE_API std::string ListUnseen(const std::vector<UnseenLibrary>& unseen);

}  // namespace cucache::detail
