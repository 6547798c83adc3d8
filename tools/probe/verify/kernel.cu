#include "tools/probe/verify/kernel.h"

namespace verify {

__global__ void VerifyPattern(const Task task) {
  for (const long long start = clock64();
       clock64() - start < task.delay_cycles;) {
  }
  RunThread(task, blockIdx.x * blockDim.x + threadIdx.x,
            gridDim.x * blockDim.x);
}

const void* PatternKernel() {
  return reinterpret_cast<const void*>(&VerifyPattern);
}

}  // namespace verify
