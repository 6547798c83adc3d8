// libcucache-wrap. Given --wrap=f, the linker sends the program's calls of f to
// __wrap_f, and __real_f to the program's own CUDA runtime, shared or static.
//
// It is linked into C programs too, so it uses nothing from the C++ library.
#include "adapters/wrap.h"

#include <cuda_runtime_api.h>

namespace {

[[gnu::constructor(101)]] void Start() { cucache::detail::ExplainFailures(); }

// A failure of ours is in cucache's slot, and CUDA has no way to set its own.
cudaError_t Either(cudaError_t cuda, cudaError_t ours) {
  return cuda != cudaSuccess ? cuda : ours;
}

}  // namespace

extern "C" {

decltype(cudaHostAlloc) __real_cudaHostAlloc;
cudaError_t __real_cudaMallocManaged(void**, size_t, unsigned);
decltype(cudaFree) __real_cudaFree, __real_cudaFreeHost;
decltype(cudaFreeAsync) __real_cudaFreeAsync, __real_cudaFreeAsync_ptsz;
decltype(cudaDeviceReset) __real_cudaDeviceReset, __real_cudaGetLastError,
    __real_cudaPeekAtLastError;

cudaError_t __wrap_cudaMalloc(void** pointer, size_t bytes) {
  return cucacheMalloc(pointer, bytes);
}

cudaError_t __wrap_cudaMallocPitch(void** pointer, size_t* pitch, size_t width,
                                   size_t height) {
  return cucacheMallocPitch(pointer, pitch, width, height);
}

cudaError_t __wrap_cudaMallocHost(void** pointer, size_t bytes) {
  return cucacheMallocHost(pointer, bytes);
}

// Flags that make another sort of memory than the pool's are left to CUDA.
cudaError_t __wrap_cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return (flags & ~(cudaHostAllocPortable | cudaHostAllocMapped)) == 0
             ? cucacheMallocHost(pointer, bytes)
             : __real_cudaHostAlloc(pointer, bytes, flags);
}

cudaError_t __wrap_cudaMallocManaged(void** pointer, size_t bytes,
                                     unsigned flags) {
  return flags == cudaMemAttachGlobal && bytes != 0
             ? cucacheMallocManaged(pointer, bytes, flags)
             : __real_cudaMallocManaged(pointer, bytes, flags);
}

cudaError_t __wrap_cudaFree(void* pointer) {
  return cucache::detail::FreeOrForward(pointer, __real_cudaFree);
}

cudaError_t __wrap_cudaFreeHost(void* pointer) {
  return cucacheOwns(pointer) != 0 ? cucacheFreeHost(pointer)
                                   : __real_cudaFreeHost(pointer);
}

cudaError_t __wrap_cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return cucacheOwns(pointer) != 0 ? cucacheFreeAsync(pointer, stream)
                                   : __real_cudaFreeAsync(pointer, stream);
}

// What a file compiled for per-thread default streams calls instead.
cudaError_t __wrap_cudaFreeAsync_ptsz(void* pointer, cudaStream_t stream) {
  if (cucacheOwns(pointer) == 0) {
    return __real_cudaFreeAsync_ptsz(pointer, stream);
  }
  return cucacheFreeAsync(pointer,
                          stream != nullptr ? stream : cudaStreamPerThread);
}

// If the pool cannot let go, a reset would leave it handing out dead memory.
cudaError_t __wrap_cudaDeviceReset() {
  int device = 0;
  cudaError_t error = cudaGetDevice(&device);
  if (error == cudaSuccess) error = cucacheBeforeDeviceReset(device);
  return error == cudaSuccess ? __real_cudaDeviceReset() : error;
}

cudaError_t __wrap_cudaGetLastError() {
  return Either(__real_cudaGetLastError(), cucacheGetLastError());
}

cudaError_t __wrap_cudaPeekAtLastError() {
  return Either(__real_cudaPeekAtLastError(), cucachePeekAtLastError());
}

}  // extern "C"
