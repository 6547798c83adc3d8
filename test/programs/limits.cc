// A program that sizes itself by running out of memory, and reads its errors
// afterwards.
#include <vector>

#include "test/programs/common.h"

int main() {
  void* block = nullptr;
  SHOW(cudaFree(nullptr));
  SHOW(cudaMalloc(&block, 0));
  REQUIRE(block == nullptr);
  SHOW(cudaSetDevice(-1));
  SHOW(cudaMalloc(&block, size_t{1} << 50));
  SHOW(cudaPeekAtLastError());
  SHOW(cudaGetLastError());
  SHOW(cudaGetLastError());
  SHOW(cudaMalloc(&block, size_t{1} << 50));
  SHOW(cudaSetDevice(-1));
  SHOW(cudaGetLastError());
  SHOW(cudaGetLastError());

  // All but 2% of the device.
  for (const size_t bytes : {4 * kMiB, 64 * kMiB}) {
    size_t free = 0;
    size_t total = 0;
    CUDA(cudaMemGetInfo(&free, &total));
    std::vector<char*> blocks((free - free / 50) / bytes);
    for (char*& each : blocks) each = NewBlock(bytes);
    for (char* each : blocks) CUDA(cudaFree(each));
  }

  CUDA(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 512 * kMiB));
  size_t heap = 0;
  CUDA(cudaDeviceGetLimit(&heap, cudaLimitMallocHeapSize));
  std::printf("the heap has %zu MiB\n", heap / kMiB);
  SHOW(cudaGetLastError());
}
