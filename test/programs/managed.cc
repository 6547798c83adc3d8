// Each task attaches its managed block to a stream of its own.
#include "test/programs/common.h"

int main() {
  Clutter();
  for (int round = 0; round < 3; ++round) {
    const size_t bytes = 5000 - 900 * round;
    void* tasks[4] = {};
    for (void*& task : tasks) CUDA(cudaMallocManaged(&task, bytes));
    for (void* task : tasks) {
      cudaStream_t stream = NewStream();
      CUDA(cudaStreamAttachMemAsync(stream, task, round == 0 ? 0 : bytes,
                                    cudaMemAttachSingle));
      CUDA(cudaMemsetAsync(task, round + 1, bytes, stream));
      CUDA(cudaStreamSynchronize(stream));
      REQUIRE(static_cast<char*>(task)[bytes - 1] == round + 1);
      CUDA(cudaStreamDestroy(stream));
    }
    SHOW(cudaStreamAttachMemAsync(NewStream(),
                                  static_cast<char*>(tasks[0]) + 512, 512,
                                  cudaMemAttachSingle));
    for (void* task : tasks) CUDA(cudaFree(task));
  }
}
