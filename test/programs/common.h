// For programs that have never heard of cucache. What they print must not
// depend on addresses, timing or the size of the device.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>

inline void Require(bool holds, const char* text, int line) {
  if (holds) return;
  std::printf("line %d: %s, with the last error %s\n", line, text,
              cudaGetErrorName(cudaPeekAtLastError()));
  std::exit(1);
}
#define REQUIRE(condition) Require(condition, #condition, __LINE__)
#define CUDA(call) Require((call) == cudaSuccess, #call, __LINE__)
// For a call whose result, good or bad, must be CUDA's.
#define SHOW(call) std::printf("%s: %s\n", #call, cudaGetErrorName(call))

inline constexpr size_t kMiB = 1 << 20;
inline constexpr int kSkipped = 77;

inline char* NewBlock(size_t bytes) {
  void* block = nullptr;
  CUDA(cudaMalloc(&block, bytes));
  return static_cast<char*>(block);
}

inline cudaStream_t NewStream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  CUDA(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline void Fill(void* block, int value, size_t bytes) {
  CUDA(cudaMemset(block, value, bytes));
  CUDA(cudaDeviceSynchronize());
}

inline void ExpectByte(const char* what, const void* address, int right) {
  unsigned char byte = 0;
  CUDA(cudaDeviceSynchronize());
  CUDA(cudaMemcpy(&byte, address, 1, cudaMemcpyDefault));
  std::printf("%s: %d\n", what, byte);
  REQUIRE(byte == right);
}

// Leaves a pool with odd blocks and gaps, as a program's earlier work would.
inline void Clutter() {
  for (size_t bytes = 100; bytes < 8 * kMiB; bytes *= 3) {
    char* passing = NewBlock(bytes);
    NewBlock(bytes / 2 + 1);
    CUDA(cudaFree(passing));
  }
}

// Allocates and frees most of the device, and returns how much. A cache now
// holds what the program has every right to use again.
inline size_t UseMostOfTheDevice() {
  size_t free = 0;
  size_t total = 0;
  CUDA(cudaMemGetInfo(&free, &total));
  const size_t most = free / 10 * 6 / kMiB * kMiB;
  CUDA(cudaFree(NewBlock(most)));
  return most;
}
