// The built-in contestants, in the shape that Loops asks for.
#pragma once

#include <cuda_runtime_api.h>

#include <cub/util_allocator.cuh>
#include <new>

#include "bench/allocator/device.h"
#include "cucache/allocator.h"

namespace bench {

class Cucache {
 public:
  using Exhausted = cucache::OutOfMemory;

  // The defaults, whatever the environment says.
  static cucache::CuAllocatorOptions Options(
      cucache::Source source = cucache::Source::kSegments) {
    cucache::CuAllocatorOptions options;
    options.backend = cucache::Backend::kCuda;
    options.source = source;
    return options;
  }

  explicit Cucache(const cucache::CuAllocatorOptions& options = Options())
      : allocator_(options) {}

  void* Malloc(std::size_t bytes) { return allocator_.Malloc(bytes); }
  void* MallocPitch(std::size_t row_bytes, std::size_t rows) {
    std::size_t pitch;
    return allocator_.MallocPitch(row_bytes, rows, &pitch);
  }
  void Free(void* pointer, std::size_t) { allocator_.Free(pointer); }

  cucache::CuMemoryAllocator& get() { return allocator_; }

 private:
  cucache::CuMemoryAllocator allocator_;
};

struct NoCache {
  using Exhausted = std::bad_alloc;

  static void* Malloc(std::size_t bytes) {
    void* pointer;
    Check(cudaMalloc(&pointer, bytes));
    return pointer;
  }
  static void* MallocPitch(std::size_t row_bytes, std::size_t rows) {
    void* pointer;
    std::size_t pitch;
    Check(cudaMallocPitch(&pointer, &pitch, row_bytes, rows));
    return pointer;
  }
  static void Free(void* pointer, std::size_t) { Check(cudaFree(pointer)); }
};

class Cub {
 public:
  using Exhausted = std::bad_alloc;

  void* Malloc(std::size_t bytes, cudaStream_t stream = nullptr) {
    void* pointer;
    Check(allocator_.DeviceAllocate(&pointer, bytes, stream));
    return pointer;
  }
  void Free(void* pointer, std::size_t) {
    Check(allocator_.DeviceFree(pointer));
  }

 private:
  cub::CachingDeviceAllocator allocator_;
};

// The driver's own pool, told to keep what it takes.
class MallocAsync {
 public:
  using Exhausted = std::bad_alloc;

  MallocAsync() {
    Check(cudaDeviceGetDefaultMemPool(&pool_, 0));
    std::uint64_t threshold = UINT64_MAX;
    Check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold,
                                  &threshold));
  }
  ~MallocAsync() {
    cudaDeviceSynchronize();
    cudaMemPoolTrimTo(pool_, 0);
  }

  static void* Malloc(std::size_t bytes) {
    void* pointer;
    Check(cudaMallocAsync(&pointer, bytes, nullptr));
    return pointer;
  }
  static void Free(void* pointer, std::size_t) {
    Check(cudaFreeAsync(pointer, nullptr));
  }

 private:
  cudaMemPool_t pool_ = nullptr;
};

}  // namespace bench
