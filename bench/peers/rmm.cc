// RMM's resources, from an installed librmm. tools/race builds this module;
// Meson does not.
#include <rmm/mr/device/binning_memory_resource.hpp>
#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>

#include "bench/allocator/contestant.h"

// The pool is header code, and so calls our libcudart. But librmm.so has a copy
// of the runtime linked in, which the stand-in cannot replace. The pool reaches
// that copy through this one function, when it is constructed.
rmm::cuda_device_id rmm::get_current_cuda_device() {
  int device = 0;
  RMM_CUDA_TRY(cudaGetDevice(&device));
  return cuda_device_id(device);
}

namespace {

// It starts empty like the others, and may grow to the whole device.
struct Pool {
  rmm::mr::cuda_memory_resource upstream;
  rmm::mr::pool_memory_resource<decltype(upstream)> resource{&upstream, 0};
};

// Bins of 256 KiB to 4 MiB over that pool.
struct Binning {
  Pool pool;
  rmm::mr::binning_memory_resource<decltype(pool.resource)> resource{
      &pool.resource, 18, 22};
};

template <typename Stack>
struct Rmm : Stack {
  using Exhausted = rmm::out_of_memory;

  void* Malloc(std::size_t bytes) { return this->resource.allocate(bytes); }
  void Free(void* pointer, std::size_t bytes) {
    this->resource.deallocate(pointer, bytes);
  }
};

}  // namespace

void cucache_bench_enter(std::vector<bench::Entry>& entries) {
  entries.push_back(bench::Enter<Rmm<Pool>>("rmm-pool"));
  entries.push_back(bench::Enter<Rmm<Binning>>("rmm-binning"));
}
