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

  PyTorch(const bench::Setting& setting, bool expandable)
      : streams(setting.streams) {
    torch::init(1);
    torch::setAllocatorSettings(expandable ? "expandable_segments:True"
                                           : "expandable_segments:False");
  }
  // An expandable segment whose first mapping failed survives emptyCache. Using
  // it once, in the small pool and in the large, lets it go.
  ~PyTorch() {
    try {
      torch::emptyCache();
      for (const cudaStream_t stream : streams) {
        for (const std::size_t bytes : {512, 2 << 20}) {
          Free(Malloc(bytes, stream), bytes, stream);
          torch::emptyCache();
        }
      }
    } catch (const c10::Error& error) {
      std::fprintf(stderr, "PyTorch: %s\n", error.what_without_backtrace());
    }
  }

  static void* Malloc(std::size_t bytes, cudaStream_t stream) {
    return torch::raw_alloc_with_stream(bytes, stream);
  }
  static void Free(void* pointer, std::size_t, cudaStream_t) {
    torch::raw_delete(pointer);
  }

  std::span<const cudaStream_t> streams;
};

}  // namespace

void cucache_bench_enter(std::vector<bench::Entry>& entries) {
  entries.push_back(bench::Enter<PyTorch>("pytorch", false));
  entries.push_back(bench::Enter<PyTorch>("pytorch-expandable", true));
}
