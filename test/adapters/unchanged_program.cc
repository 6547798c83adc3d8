// A program that has never heard of cucache, for run_test.py. It makes the
// calls whose way through the preload library differs, and frees three blocks.
#include <cuda_runtime_api.h>

#include <thread>

#include "test/adapters/clients/check.h"

extern "C" {
decltype(cudaFreeAsync) cudaFreeAsync_ptsz;

int UseCuda() {
  constexpr size_t kBytes = 1 << 20;
  void* blocks[3] = {};
  cudaStream_t captured = nullptr;
  CHECK(!cudaStreamCreateWithFlags(&captured, cudaStreamNonBlocking));
  for (void*& block : blocks) CHECK(!cudaMalloc(&block, kBytes));

  cudaGraph_t graph = nullptr;
  CHECK(!cudaStreamBeginCapture(captured, cudaStreamCaptureModeThreadLocal));
  std::thread([&] { CHECK(!cudaFree(blocks[0])); }).join();
  CHECK(!cudaStreamEndCapture(captured, &graph));
  CHECK(!cudaStreamDestroy(captured));

  CHECK(!cudaMemsetAsync(blocks[1], 0, kBytes, cudaStreamPerThread));
  CHECK(!cudaFreeAsync_ptsz(blocks[1], nullptr));
  CHECK(!cudaFree(blocks[2]));
  CHECK(!cudaDeviceSynchronize());

  // The runtime's own memory and errors still reach the program.
  CHECK(!cudaMallocAsync(&blocks[0], kBytes, nullptr));
  CHECK(!cudaFree(blocks[0]));
  CHECK(cudaSetDevice(99) == cudaErrorInvalidDevice);
  CHECK(cudaGetLastError() == cudaErrorInvalidDevice);
  return cudaDeviceReset();
}
}

int main() { return UseCuda(); }
