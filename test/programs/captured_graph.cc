// A step allocates while it is being captured, on this thread or another, in
// each mode. Where CUDA allows that, the graph must keep to its own block.
#include <pthread.h>

#include <initializer_list>

#include "test/programs/common.h"

namespace {

struct Scratch {
  void* block = nullptr;
  cudaError_t error = cudaSuccess;
};

void* AllocateScratch(void* data) {
  Scratch& scratch = *static_cast<Scratch*>(data);
  scratch.error = cudaMalloc(&scratch.block, kMiB);
  return nullptr;
}

void CaptureStep(cudaStream_t stream, cudaStreamCaptureMode mode,
                 bool elsewhere) {
  CUDA(cudaFree(NewBlock(kMiB)));  // So that a cache could serve the step.
  Scratch scratch;
  CUDA(cudaStreamBeginCapture(stream, mode));
  if (pthread_t thread{}; elsewhere) {
    REQUIRE(pthread_create(&thread, nullptr, AllocateScratch, &scratch) == 0);
    pthread_join(thread, nullptr);
  } else {
    AllocateScratch(&scratch);
  }
  if (scratch.error == cudaSuccess)
    CUDA(cudaMemsetAsync(scratch.block, 3, kMiB, stream));
  cudaGraph_t graph = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream, &graph);
  std::printf("mode %d, %s thread: %s, then %s\n", mode,
              elsewhere ? "another" : "this", cudaGetErrorName(scratch.error),
              cudaGetErrorName(ended));
  cudaGetLastError();
  if (ended != cudaSuccess) return;

  char* weights = NewBlock(kMiB);
  Fill(weights, 7, kMiB);
  cudaGraphExec_t step = nullptr;
  CUDA(cudaGraphInstantiate(&step, graph, 0));
  CUDA(cudaGraphLaunch(step, stream));
  ExpectByte("scratch", scratch.block, 3);
  ExpectByte("weights", weights, 7);
  CUDA(cudaGraphExecDestroy(step));
  CUDA(cudaGraphDestroy(graph));
  CUDA(cudaFree(scratch.block));
  CUDA(cudaFree(weights));
}

}  // namespace

int main() {
  Clutter();
  for (cudaStream_t stream :
       {NewStream(), NewStream(cudaStreamDefault), cudaStreamPerThread}) {
    for (const auto mode :
         {cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal,
          cudaStreamCaptureModeRelaxed}) {
      CaptureStep(stream, mode, false);
      CaptureStep(stream, mode, true);
    }
  }
}
