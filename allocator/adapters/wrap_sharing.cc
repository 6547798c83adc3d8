// The part of libcucache-wrap that is linked only into a program that can share
// its memory with another process.
#include "adapters/intercepted.h"

namespace {

[[gnu::constructor(101)]] void NoteSharing() {
  cucacheInterceptNeedWhole(cucache::MemoryKind::kDevice);
}

}  // namespace

extern "C" {

Real_cudaIpcGetMemHandle __real_cudaIpcGetMemHandle;

cudaError_t __wrap_cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* p) {
  return cucacheIntercept_cudaIpcGetMemHandle(handle, p,
                                              __real_cudaIpcGetMemHandle);
}

}  // extern "C"
