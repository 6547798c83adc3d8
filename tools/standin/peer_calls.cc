// The calls that only PyTorch's allocator imports.
#include "cucache/types.h"

// For those that it must find in order to load, and never makes in a benchmark.
// They declare no parameters, which C's calling convention allows.
#define STANDIN_UNSUPPORTED(name) \
  cucache::Status name() { return cucache::Status::kNotSupported; }

extern "C" {

// What CUDA answers for a device without stream priorities.
cucache::Status cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = 0;
  return cucache::Status::kSuccess;
}

STANDIN_UNSUPPORTED(cudaGraphNodeGetDependencies)
STANDIN_UNSUPPORTED(cudaMemPoolSetAccess)

}  // extern "C"
