// Jobs on several threads and streams, which leave it to cudaFree to keep them
// out of each other's memory.
#include <pthread.h>

#include "test/programs/common.h"

namespace {

struct Job {
  int value;
  int callbacks;
  pthread_t thread;
};

void* RunJob(void* data) {
  Job& job = *static_cast<Job*>(data);
  cudaStream_t stream = NewStream();
  void* result = nullptr;
  CUDA(cudaMallocHost(&result, 1));
  for (int step = 0; step < 50; ++step) {
    char* scratch = NewBlock(kMiB + 4096 * (step % 5));
    CUDA(cudaMemsetAsync(scratch, job.value, kMiB, stream));
    CUDA(cudaMemcpyAsync(result, scratch + step, 1, cudaMemcpyDeviceToHost,
                         stream));
    CUDA(cudaLaunchHostFunc(
        stream, [](void* count) { ++*static_cast<int*>(count); },
        &job.callbacks));
    CUDA(cudaFree(scratch));
  }
  CUDA(cudaStreamSynchronize(stream));
  REQUIRE(*static_cast<char*>(result) == job.value);
  CUDA(cudaFreeHost(result));
  return nullptr;
}

}  // namespace

int main() {
  Job jobs[3] = {{1, 0, {}}, {2, 0, {}}, {3, 0, {}}};
  for (Job& job : jobs)
    REQUIRE(pthread_create(&job.thread, nullptr, RunJob, &job) == 0);
  for (Job& job : jobs) {
    pthread_join(job.thread, nullptr);
    std::printf("job %d had %d callbacks\n", job.value, job.callbacks);
  }

  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  float milliseconds = 0;
  CUDA(cudaEventCreate(&start));
  CUDA(cudaEventCreate(&stop));
  REQUIRE(cudaEventElapsedTime(&milliseconds, start, stop) ==
          cudaErrorInvalidResourceHandle);
  CUDA(cudaEventRecord(start));
  CUDA(cudaMemsetAsync(NewBlock(kMiB), 0, kMiB));
  CUDA(cudaEventRecord(stop));
  while (cudaEventQuery(stop) == cudaErrorNotReady) continue;
  CUDA(cudaEventElapsedTime(&milliseconds, start, stop));
  REQUIRE(milliseconds > 0);
}
