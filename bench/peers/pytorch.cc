// PyTorch's CUDACachingAllocator, from an installed libtorch. tools/race builds
// this module; Meson does not.
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <cstdio>

#include "bench/allocator/contestant.h"

namespace {

namespace torch = c10::cuda::CUDACachingAllocator;

// There is one such allocator in a process, so it is emptied after each use.
struct PyTorch {
  using Exhausted = c10::OutOfMemoryError;

  explicit PyTorch(bool expandable) {
    torch::init(1);
    torch::setAllocatorSettings(expandable ? "expandable_segments:True"
                                           : "expandable_segments:False");
  }
  // An expandable segment whose first mapping failed survives emptyCache. Using
  // it once, in the small pool and in the large, lets it go.
  ~PyTorch() {
    try {
      torch::emptyCache();
      for (const std::size_t bytes : {512, 2 << 20}) {
        Free(Malloc(bytes), bytes);
        torch::emptyCache();
      }
    } catch (const c10::Error& error) {
      std::fprintf(stderr, "PyTorch: %s\n", error.what_without_backtrace());
    }
  }

  static void* Malloc(std::size_t bytes) { return torch::raw_alloc(bytes); }
  static void Free(void* pointer, std::size_t) { torch::raw_delete(pointer); }
};

}  // namespace

void cucache_bench_enter(std::vector<bench::Entry>& entries) {
  entries.push_back(bench::Enter<PyTorch>("pytorch", false));
  entries.push_back(bench::Enter<PyTorch>("pytorch-expandable", true));
}
