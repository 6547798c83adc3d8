// The CUDA calls that the link wrapper and the preload library take over.
//
// For each call f, libcucache exports cucacheIntercept_f. It takes f's
// arguments and then the program's own f, to which it passes whatever is not
// the pool's business. So the two differ only in how they catch a call and find
// the original. adapters/meson.build names the same calls to the linker.
#pragma once

#include <driver_types.h>

#include <cstddef>

#include "cucache/export.h"

// Each entry is X(name, (parameters), (arguments)).
#define CUCACHE_ALLOCATING_CALLS(X)                                          \
  X(cudaMalloc, (void** p, size_t bytes), (p, bytes))                        \
  X(cudaMallocPitch, (void** p, size_t* pitch, size_t width, size_t height), \
    (p, pitch, width, height))                                               \
  X(cudaMallocHost, (void** p, size_t bytes), (p, bytes))                    \
  X(cudaHostAlloc, (void** p, size_t bytes, unsigned flags),                 \
    (p, bytes, flags))                                                       \
  X(cudaMallocManaged, (void** p, size_t bytes, unsigned flags),             \
    (p, bytes, flags))

#define CUCACHE_OTHER_CALLS(X)                                                 \
  X(cudaFree, (void* p), (p))                                                  \
  X(cudaFreeHost, (void* p), (p))                                              \
  X(cudaMemGetInfo, (size_t * free, size_t * total), (free, total))            \
  X(cudaIpcGetMemHandle, (cudaIpcMemHandle_t * handle, void* p), (handle, p))  \
  X(cudaDeviceSynchronize, (), ())                                             \
  X(cudaDeviceReset, (), ())                                                   \
  X(cudaDeviceEnablePeerAccess, (int peer, unsigned flags), (peer, flags))     \
  X(cudaMemcpyPeerAsync,                                                       \
    (void* to, int to_device, const void* from, int from_device, size_t bytes, \
     cudaStream_t stream),                                                     \
    (to, to_device, from, from_device, bytes, stream))                         \
  X(cudaGetLastError, (), ())                                                  \
  X(cudaPeekAtLastError, (), ())                                               \
  X(cudaStreamDestroy, (cudaStream_t stream), (stream))                        \
  CUCACHE_STREAM_CALLS(X, )                                                    \
  CUCACHE_STREAM_CALLS(X, _ptsz)

// A file compiled for per-thread default streams calls these with the suffix.
// The type of `edges` is missing from the first CUDA 12 toolkits.
#define CUCACHE_STREAM_CALLS(X, suffix)                                       \
  X(cudaMallocAsync##suffix, (void** p, size_t bytes, cudaStream_t stream),   \
    (p, bytes, stream))                                                       \
  X(cudaFreeAsync##suffix, (void* p, cudaStream_t stream), (p, stream))       \
  X(cudaStreamBeginCapture##suffix,                                           \
    (cudaStream_t stream, cudaStreamCaptureMode mode), (stream, mode))        \
  X(cudaStreamBeginCaptureToGraph##suffix,                                    \
    (cudaStream_t stream, cudaGraph_t graph, const cudaGraphNode_t* nodes,    \
     const void* edges, size_t count, cudaStreamCaptureMode mode),            \
    (stream, graph, nodes, edges, count, mode))                               \
  X(cudaStreamEndCapture##suffix, (cudaStream_t stream, cudaGraph_t * graph), \
    (stream, graph))

// `CUCACHE_THEN (a, b) c` is `a, b, c`, and `CUCACHE_THEN () c` is `c`.
#define CUCACHE_THEN(...) __VA_ARGS__ __VA_OPT__(, )

#define CUCACHE_DECLARE_INTERCEPT(f, parameters, arguments) \
  using Real_##f = cudaError_t parameters;                  \
  CUCACHE_API cudaError_t cucacheIntercept_##f(             \
      CUCACHE_THEN parameters Real_##f* real) noexcept;

extern "C" {

// Called first. From then on failures are written to stderr, since a program
// that has never heard of cucache will not ask for their cause.
CUCACHE_API void cucacheInterceptStart() noexcept;

CUCACHE_ALLOCATING_CALLS(CUCACHE_DECLARE_INTERCEPT)
CUCACHE_OTHER_CALLS(CUCACHE_DECLARE_INTERCEPT)

}  // extern "C"

namespace cucache::detail {

// To a call with the suffix, null is the per-thread stream.
inline cudaStream_t ExplicitPerThread(cudaStream_t stream) {
  return stream != nullptr ? stream : cudaStreamPerThread;
}

}  // namespace cucache::detail
