// The peers that the toolkit has, in the shape that Loops asks for.
#pragma once

#include <cuda_runtime_api.h>

#include <cub/util_allocator.cuh>
#include <new>

#include "bench/allocator/contestant.h"
#include "bench/allocator/device.h"

namespace bench {

struct NoCache {
  using Exhausted = std::bad_alloc;

  explicit NoCache(const Setting&) {}

  static void* Malloc(std::size_t bytes, cudaStream_t) {
    void* pointer;
    Check(cudaMalloc(&pointer, bytes));
    return pointer;
  }
  static void* MallocPitch(std::size_t row_bytes, std::size_t rows,
                           cudaStream_t) {
    void* pointer;
    std::size_t pitch;
    Check(cudaMallocPitch(&pointer, &pitch, row_bytes, rows));
    return pointer;
  }
  static void Free(void* pointer, std::size_t, cudaStream_t) {
    Check(cudaFree(pointer));
  }
};

class Cub {
 public:
  using Exhausted = std::bad_alloc;

  explicit Cub(const Setting& = {}) {}

  void* Malloc(std::size_t bytes, cudaStream_t stream) {
    void* pointer;
    Check(allocator_.DeviceAllocate(&pointer, bytes, stream));
    return pointer;
  }
  void Free(void* pointer, std::size_t, cudaStream_t) {
    Check(allocator_.DeviceFree(pointer));
  }

 private:
  cub::CachingDeviceAllocator allocator_;
};

// The driver's own pool, told to keep what it takes.
class MallocAsync {
 public:
  using Exhausted = std::bad_alloc;

  explicit MallocAsync(const Setting&) {
    Check(cudaDeviceGetDefaultMemPool(&pool_, 0));
    std::uint64_t threshold = UINT64_MAX;
    Check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold,
                                  &threshold));
  }
  ~MallocAsync() {
    cudaDeviceSynchronize();
    cudaMemPoolTrimTo(pool_, 0);
  }

  static void* Malloc(std::size_t bytes, cudaStream_t stream) {
    void* pointer;
    Check(cudaMallocAsync(&pointer, bytes, stream));
    return pointer;
  }
  static void Free(void* pointer, std::size_t, cudaStream_t stream) {
    Check(cudaFreeAsync(pointer, stream));
  }

 private:
  cudaMemPool_t pool_ = nullptr;
};

}  // namespace bench
