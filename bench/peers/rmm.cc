// RMM's resources, from an installed librmm. tools/race builds this module;
// Meson does not.
#include <algorithm>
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

// RMM's users size its pool first. This one knows the trace, and takes twice
// its peak, or else the whole device.
std::size_t SizeFor(const bench::Setting& setting) {
  constexpr std::size_t kPage = 2 * bench::kMiB;
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  RMM_CUDA_TRY(cudaMemGetInfo(&free_bytes, &total_bytes));
  return std::min(2 * setting.peak_live_bytes + kPage, free_bytes) / kPage *
         kPage;
}

// It may grow to the whole device.
struct Pool {
  Pool(const bench::Setting& setting, bool sized)
      : resource(&upstream, sized ? SizeFor(setting) : 0) {
    // Its memory starts on the default stream, from which another would have to
    // borrow it piece by piece.
    const std::size_t bytes = resource.pool_size();
    const rmm::cuda_stream_view stream = setting.streams[0];
    resource.deallocate(resource.allocate(bytes, stream), bytes, stream);
  }

  rmm::mr::cuda_memory_resource upstream;
  rmm::mr::pool_memory_resource<decltype(upstream)> resource;
};

// Bins of 256 KiB to 4 MiB over that pool.
struct Binning {
  Binning(const bench::Setting& setting, bool sized) : pool(setting, sized) {}

  Pool pool;
  rmm::mr::binning_memory_resource<decltype(pool.resource)> resource{
      &pool.resource, 18, 22};
};

template <typename Stack>
struct Rmm : Stack {
  using Exhausted = rmm::out_of_memory;
  using Stack::Stack;

  void* Malloc(std::size_t bytes, cudaStream_t stream) {
    return this->resource.allocate(bytes, rmm::cuda_stream_view(stream));
  }
  void Free(void* pointer, std::size_t bytes, cudaStream_t stream) {
    this->resource.deallocate(pointer, bytes, rmm::cuda_stream_view(stream));
  }
};

}  // namespace

void cucache_bench_enter(std::vector<bench::Entry>& entries) {
  entries.push_back(bench::Enter<Rmm<Pool>>("rmm-pool", false));
  entries.push_back(bench::Enter<Rmm<Pool>>("rmm-pool-sized", true));
  entries.push_back(bench::Enter<Rmm<Binning>>("rmm-binning", false));
  entries.push_back(bench::Enter<Rmm<Binning>>("rmm-binning-sized", true));
}
