#include <cucache/cub.h>

#include <cub/device/device_reduce.cuh>
#include <cub/util_allocator.cuh>

#include "check.h"

// Written for CUB's allocator, and run with both.
template <typename Allocator>
void Sum(Allocator& allocator, cudaStream_t stream) {
  constexpr int kCount = 1 << 20;
  int* in = nullptr;
  int* out = nullptr;
  void* scratch = nullptr;
  size_t bytes = 0;
  CHECK(!allocator.SetMaxCachedBytes(Allocator::INVALID_SIZE));
  CHECK(!allocator.DeviceAllocate(reinterpret_cast<void**>(&in), 4 * kCount));
  CHECK(!allocator.DeviceAllocate(0, reinterpret_cast<void**>(&out), 4));
  CHECK(!cub::DeviceReduce::Sum(nullptr, bytes, in, out, kCount, stream));
  CHECK(!allocator.DeviceAllocate(&scratch, bytes, stream));
  CHECK(!cub::DeviceReduce::Sum(scratch, bytes, in, out, kCount, stream));
  CHECK(!allocator.DeviceFree(scratch));
  CHECK(!cudaStreamSynchronize(stream));
  CHECK(!allocator.DeviceFree(0, out));
  CHECK(!allocator.DeviceFree(in));
  CHECK(!allocator.FreeAllCached());
}

cucache::CachingDeviceAllocator g_allocator(true);  // Was cub::.

int main() {
  cudaStream_t stream;
  CHECK(!cudaStreamCreate(&stream));
  cub::CachingDeviceAllocator original(true);
  Sum(original, stream);
  Sum(g_allocator, stream);
}
