#include <cucache/thrust.h>
#include <thrust/device_vector.h>
#include <thrust/mr/allocator.h>
#include <thrust/reduce.h>

#include "check.h"

int main() {
  cudaStream_t stream;
  CHECK(!cudaStreamCreate(&stream));

  thrust::device_vector<float, cucache::ThrustAllocator<float>> x(1 << 20);
  thrust::reduce(cucache::ThrustPolicy(stream), x.begin(), x.end());

  CHECK(cucache::GetStats().malloc_calls == 2);
  CHECK(cucache::GetStats().in_use_bytes == x.size() * sizeof(float));
  x[7] = 42;
  CHECK(x[7] == 42);

  cucache::ThrustResource resource;
  thrust::mr::allocator<float, cucache::ThrustResource> allocator(&resource);

  const auto block = allocator.allocate(100);
  CHECK(cucache::DefaultAllocator().FindBlock(block.get()));
  allocator.deallocate(block, 100);
  try {
    x.reserve(std::size_t{1} << 40);
  } catch (const std::bad_alloc&) {
    return x[7] == 42 ? 0 : 1;
  }
  return 1;
}
