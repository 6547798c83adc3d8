// Stream-ordered allocations, from pools and in a graph, take the memory that
// plain blocks had. It is compiled for per-thread default streams.
#define CUDA_API_PER_THREAD_DEFAULT_STREAM
#include "test/programs/common.h"

namespace {

void UseAndFree(void* block, const char* what) {
  CUDA(cudaMemsetAsync(block, 7, 1));
  ExpectByte(what, block, 7);
  CUDA(cudaFreeAsync(block, nullptr));
  CUDA(cudaStreamSynchronize(nullptr));
}

}  // namespace

int main() {
  Clutter();
  void* block = nullptr;
  size_t most = UseMostOfTheDevice();
  // An error that the program has yet to collect outlasts a call that succeeds.
  REQUIRE(cudaSetDevice(-1) == cudaErrorInvalidDevice);
  CUDA(cudaMallocAsync(&block, most, nullptr));
  SHOW(cudaGetLastError());
  SHOW(cudaGetLastError());
  UseAndFree(block, "from the default pool");

  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, 0};
  cudaMemPool_t pool = nullptr;
  CUDA(cudaMemPoolCreate(&pool, &properties));
  most = UseMostOfTheDevice();
  CUDA(cudaMallocFromPoolAsync(&block, most, pool, nullptr));
  unsigned long long used = 0;
  CUDA(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
  REQUIRE(used >= most);
  UseAndFree(block, "from a pool of its own");
  CUDA(cudaMemPoolDestroy(pool));
  UseAndFree(NewBlock(kMiB), "from cudaMalloc");

  char* result = NewBlock(1);
  most = UseMostOfTheDevice();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t step = nullptr;
  CUDA(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal));
  CUDA(cudaMallocAsync(&block, most, nullptr));
  CUDA(cudaMemsetAsync(block, 9, 1));
  CUDA(cudaMemcpyAsync(result, block, 1, cudaMemcpyDefault));
  CUDA(cudaFreeAsync(block, nullptr));
  CUDA(cudaStreamEndCapture(nullptr, &graph));
  CUDA(cudaGraphInstantiate(&step, graph, 0));
  for (int i = 0; i < 2; ++i) CUDA(cudaGraphLaunch(step, nullptr));
  ExpectByte("from a graph", result, 9);
  CUDA(cudaGraphExecDestroy(step));
  CUDA(cudaGraphDestroy(graph));
  CUDA(cudaDeviceGraphMemTrim(0));
  CUDA(cudaFree(NewBlock(most)));
}
