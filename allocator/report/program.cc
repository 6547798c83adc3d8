#include "report/program.h"

#include <mutex>
#include <set>
#include <string_view>
#include <utility>

#include "base/fork.h"
#include "report/linkage.h"

namespace cucache::detail {
namespace {

// By the start of their names, which covers _v2, _ptsz and the like. Advice and
// flags belong to pages or to an allocation, and would outlive a block.
constexpr std::pair<std::string_view, MemoryKind> kCallsOnWholeAllocations[] = {
    {"cudaIpcGetMemHandle", MemoryKind::kDevice},
    {"cuIpcGetMemHandle", MemoryKind::kDevice},
    {"cudaStreamAttachMemAsync", MemoryKind::kManaged},
    {"cuStreamAttachMemAsync", MemoryKind::kManaged},
    {"cudaMemAdvise", MemoryKind::kManaged},
    {"cudaMemRangeGetAttribute", MemoryKind::kManaged},
    {"cudaMemRangeGetAttributes", MemoryKind::kManaged},
    {"cudaHostGetFlags", MemoryKind::kPinned},
};

struct SurveyedFiles {
  std::mutex mutex;
  std::set<std::string> paths;
};

}  // namespace

void Program::Survey() {
  constexpr std::string_view kWrapped = "__wrap_";
  intercepted_ = true;
  const std::vector<std::string> loaded = LoadedFiles();
  auto& surveyed = OfThisProcess<SurveyedFiles>();
  const std::lock_guard lock(surveyed.mutex);
  for (const std::string& path : loaded) {
    if (surveyed.paths.contains(path)) continue;
    for (std::string_view name : ImportsOf(path)) {
      if (name.starts_with(kWrapped)) name.remove_prefix(kWrapped.size());
      for (const auto& [call, kind] : kCallsOnWholeAllocations) {
        if (name.starts_with(call)) NoteNeedOfWhole(kind);
      }
    }
    surveyed.paths.insert(path);
  }
}

}  // namespace cucache::detail
