// The library's own way to the CUDA calls that the link wrapper takes over.
//
// In a program that has both the wrapper and the static library, the linker
// would send the CUDA driver's cudaMalloc back into the allocator. So the
// library is compiled with each such name f defined as unwrapped_f (see
// allocator/meson.build). __real_f exists only in a link with --wrap=f and
// under the preload library, hence the weak references.
#undef cudaMalloc
#undef cudaMallocPitch
#undef cudaHostAlloc
#undef cudaMallocManaged
#undef cudaFree
#undef cudaFreeHost
#undef cudaGetLastError
#undef cudaPeekAtLastError
#undef cudaMemGetInfo
#undef cudaDeviceSynchronize
#undef cudaStreamDestroy

#include <driver_types.h>

#define CUCACHE_UNWRAPPED(f, parameters, arguments)                    \
  cudaError_t f parameters;                                            \
  [[gnu::weak]] cudaError_t __real_##f parameters;                     \
  cudaError_t unwrapped_##f parameters {                               \
    return __real_##f != nullptr ? __real_##f arguments : f arguments; \
  }

extern "C" {
CUCACHE_UNWRAPPED(cudaMalloc, (void** p, size_t n), (p, n))
CUCACHE_UNWRAPPED(cudaMallocPitch,
                  (void** p, size_t* pitch, size_t width, size_t height),
                  (p, pitch, width, height))
CUCACHE_UNWRAPPED(cudaHostAlloc, (void** p, size_t n, unsigned flags),
                  (p, n, flags))
CUCACHE_UNWRAPPED(cudaMallocManaged, (void** p, size_t n, unsigned flags),
                  (p, n, flags))
CUCACHE_UNWRAPPED(cudaFree, (void* p), (p))
CUCACHE_UNWRAPPED(cudaFreeHost, (void* p), (p))
CUCACHE_UNWRAPPED(cudaGetLastError, (), ())
CUCACHE_UNWRAPPED(cudaPeekAtLastError, (), ())
CUCACHE_UNWRAPPED(cudaMemGetInfo, (size_t * free, size_t* total), (free, total))
CUCACHE_UNWRAPPED(cudaDeviceSynchronize, (), ())
CUCACHE_UNWRAPPED(cudaStreamDestroy, (cudaStream_t stream), (stream))
}
