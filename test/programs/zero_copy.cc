// The device writes straight into pinned memory, and into the program's own.
#include <initializer_list>

#include "test/programs/common.h"

namespace {

constexpr size_t kSize = 4096;

void WriteThrough(const char* what, void* host) {
  void* mapped = nullptr;
  CUDA(cudaHostGetDevicePointer(&mapped, host, 0));
  Fill(mapped, 7, kSize);
  const int byte = static_cast<unsigned char*>(host)[kSize - 1];
  std::printf("%s: %d\n", what, byte);
  REQUIRE(byte == 7);
}

}  // namespace

int main() {
  CUDA(cudaSetDeviceFlags(cudaDeviceMapHost));
  cudaDeviceProp device{};
  CUDA(cudaGetDeviceProperties(&device, 0));
  REQUIRE(device.canMapHostMemory != 0);
  Clutter();

  for (const unsigned flags :
       {cudaHostAllocDefault, cudaHostAllocMapped, cudaHostAllocPortable,
        cudaHostAllocWriteCombined}) {
    void* blocks[2] = {};
    for (void*& block : blocks) CUDA(cudaHostAlloc(&block, kSize, flags));
    WriteThrough("pinned", blocks[1]);
    cudaPointerAttributes memory{};
    CUDA(cudaPointerGetAttributes(&memory, blocks[1]));
    REQUIRE(memory.type == cudaMemoryTypeHost);
    for (void* block : blocks) CUDA(cudaFreeHost(block));
  }

  void* own = std::aligned_alloc(kSize, kSize);
  CUDA(cudaHostRegister(own, kSize, cudaHostRegisterMapped));
  SHOW(cudaHostRegister(own, kSize, cudaHostRegisterMapped));
  WriteThrough("registered", own);
  CUDA(cudaHostUnregister(own));
  SHOW(cudaHostUnregister(own));
  std::free(own);
}
