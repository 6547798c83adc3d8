// The CUDA calls that the link wrapper and the preload library take over.
//
// For each call f that is not merely retried, libcucache exports
// cucacheIntercept_f. It takes f's arguments and then the program's own f, to
// which it passes whatever is not the pool's business. So the two differ only
// in how they catch a call and find the original. adapters/meson.build names
// the same calls to the linker.
#pragma once

#include <driver_types.h>

#include <cstddef>

#include "cucache/export.h"
#include "cucache/types.h"

// Each entry is X(name, (parameters), (arguments)). A type that the first CUDA
// 12 toolkits lack is written as void.

// The pool serves these. One that it leaves to CUDA is retried like those of
// CUCACHE_RETRIED_CALLS.
#define CUCACHE_ALLOCATING_CALLS(X)                                          \
  X(cudaMalloc, (void** p, size_t bytes), (p, bytes))                        \
  X(cudaMallocPitch, (void** p, size_t* pitch, size_t width, size_t height), \
    (p, pitch, width, height))                                               \
  X(cudaMalloc3D, (cudaPitchedPtr * p, cudaExtent extent), (p, extent))      \
  X(cudaMallocHost, (void** p, size_t bytes), (p, bytes))                    \
  X(cudaHostAlloc, (void** p, size_t bytes, unsigned flags),                 \
    (p, bytes, flags))                                                       \
  X(cudaMallocManaged, (void** p, size_t bytes, unsigned flags),             \
    (p, bytes, flags))

// These matter for as long as the pool may hold any of the program's blocks.
#define CUCACHE_OWNING_CALLS(X)                                      \
  X(cudaFree, (void* p), (p))                                        \
  X(cudaFreeHost, (void* p), (p))                                    \
  X(cudaFreeAsync, (void* p, cudaStream_t stream), (p, stream))      \
  X(cudaFreeAsync_ptsz, (void* p, cudaStream_t stream), (p, stream)) \
  X(cudaDeviceReset, (), ())

#define CUCACHE_WATCHED_CALLS(X)                                               \
  X(cudaMemGetInfo, (size_t * free, size_t * total), (free, total))            \
  X(cudaDeviceSynchronize, (), ())                                             \
  X(cudaDeviceEnablePeerAccess, (int peer, unsigned flags), (peer, flags))     \
  X(cudaMemcpyPeerAsync,                                                       \
    (void* to, int to_device, const void* from, int from_device, size_t bytes, \
     cudaStream_t stream),                                                     \
    (to, to_device, from, from_device, bytes, stream))                         \
  X(cudaMemcpy3DPeerAsync,                                                     \
    (const cudaMemcpy3DPeerParms* copy, cudaStream_t stream), (copy, stream))  \
  X(cudaMemcpy3DPeerAsync_ptsz,                                                \
    (const cudaMemcpy3DPeerParms* copy, cudaStream_t stream), (copy, stream))  \
  X(cudaGetLastError, (), ())                                                  \
  X(cudaPeekAtLastError, (), ())                                               \
  X(cudaStreamDestroy, (cudaStream_t stream), (stream))                        \
  CUCACHE_CAPTURE_CALLS(X, )                                                   \
  CUCACHE_CAPTURE_CALLS(X, _ptsz)

// A file compiled for per-thread default streams calls these with the suffix.
#define CUCACHE_CAPTURE_CALLS(X, suffix)                                      \
  X(cudaStreamBeginCapture##suffix,                                           \
    (cudaStream_t stream, cudaStreamCaptureMode mode), (stream, mode))        \
  X(cudaStreamBeginCaptureToGraph##suffix,                                    \
    (cudaStream_t stream, cudaGraph_t graph, const cudaGraphNode_t* nodes,    \
     const void* edges, size_t count, cudaStreamCaptureMode mode),            \
    (stream, graph, nodes, edges, count, mode))                               \
  X(cudaStreamEndCapture##suffix, (cudaStream_t stream, cudaGraph_t * graph), \
    (stream, graph))

// These act on a whole allocation. The wrapper has them in files of their own,
// which the linker takes only if the program makes the call.
#define CUCACHE_SHARING_CALLS(X) \
  X(cudaIpcGetMemHandle, (cudaIpcMemHandle_t * handle, void* p), (handle, p))
#define CUCACHE_ATTACHING_CALLS(X)                                \
  X(cudaStreamAttachMemAsync,                                     \
    (cudaStream_t stream, void* p, size_t bytes, unsigned flags), \
    (stream, p, bytes, flags))                                    \
  X(cudaStreamAttachMemAsync_ptsz,                                \
    (cudaStream_t stream, void* p, size_t bytes, unsigned flags), \
    (stream, p, bytes, flags))

// CUDA serves these from memory that the pool may be caching. A launch can load
// its kernel and enlarge the stacks, and a graph has memory of its own.
#define CUCACHE_RETRIED_CALLS(X)                                              \
  X(cudaMallocArray,                                                          \
    (cudaArray_t * array, const cudaChannelFormatDesc* format, size_t width,  \
     size_t height, unsigned flags),                                          \
    (array, format, width, height, flags))                                    \
  X(cudaMalloc3DArray,                                                        \
    (cudaArray_t * array, const cudaChannelFormatDesc* format,                \
     cudaExtent extent, unsigned flags),                                      \
    (array, format, extent, flags))                                           \
  X(cudaMallocMipmappedArray,                                                 \
    (cudaMipmappedArray_t * array, const cudaChannelFormatDesc* format,       \
     cudaExtent extent, unsigned levels, unsigned flags),                     \
    (array, format, extent, levels, flags))                                   \
  X(cudaHostRegister, (void* p, size_t bytes, unsigned flags),                \
    (p, bytes, flags))                                                        \
  X(cudaDeviceSetLimit, (cudaLimit limit, size_t value), (limit, value))      \
  X(cudaGetSymbolAddress, (void** p, const void* symbol), (p, symbol))        \
  X(cudaFuncGetAttributes, (cudaFuncAttributes * found, const void* kernel),  \
    (found, kernel))                                                          \
  X(cudaLibraryLoadData, CUCACHE_LOAD_PARAMETERS, CUCACHE_LOAD_ARGUMENTS)     \
  X(cudaLibraryLoadFromFile, CUCACHE_LOAD_PARAMETERS, CUCACHE_LOAD_ARGUMENTS) \
  X(cudaGraphInstantiate,                                                     \
    (cudaGraphExec_t * made, cudaGraph_t graph, unsigned long long flags),    \
    (made, graph, flags))                                                     \
  X(cudaGraphInstantiateWithFlags,                                            \
    (cudaGraphExec_t * made, cudaGraph_t graph, unsigned long long flags),    \
    (made, graph, flags))                                                     \
  X(cudaMemcpyToSymbol, CUCACHE_SYMBOL_PARAMETERS, CUCACHE_SYMBOL_ARGUMENTS)  \
  X(cudaMemcpyToSymbol_ptds, CUCACHE_SYMBOL_PARAMETERS,                       \
    CUCACHE_SYMBOL_ARGUMENTS)                                                 \
  CUCACHE_RETRIED_STREAM_CALLS(X, )                                           \
  CUCACHE_RETRIED_STREAM_CALLS(X, _ptsz)

#define CUCACHE_RETRIED_STREAM_CALLS(X, suffix)                             \
  X(cudaMallocAsync##suffix, (void** p, size_t bytes, cudaStream_t stream), \
    (p, bytes, stream))                                                     \
  X(cudaMallocFromPoolAsync##suffix,                                        \
    (void** p, size_t bytes, cudaMemPool_t pool, cudaStream_t stream),      \
    (p, bytes, pool, stream))                                               \
  X(cudaGraphInstantiateWithParams##suffix,                                 \
    (cudaGraphExec_t * made, cudaGraph_t graph, void* how),                 \
    (made, graph, how))                                                     \
  X(cudaGraphUpload##suffix, (cudaGraphExec_t graph, cudaStream_t stream),  \
    (graph, stream))                                                        \
  X(cudaGraphLaunch##suffix, (cudaGraphExec_t graph, cudaStream_t stream),  \
    (graph, stream))                                                        \
  X(cudaLaunchKernel##suffix, CUCACHE_LAUNCH_PARAMETERS,                    \
    CUCACHE_LAUNCH_ARGUMENTS)                                               \
  X(__cudaLaunchKernel##suffix, CUCACHE_LAUNCH_PARAMETERS,                  \
    CUCACHE_LAUNCH_ARGUMENTS)                                               \
  X(cudaLaunchCooperativeKernel##suffix, CUCACHE_LAUNCH_PARAMETERS,         \
    CUCACHE_LAUNCH_ARGUMENTS)                                               \
  X(cudaLaunchKernelExC##suffix,                                            \
    (const void* how, const void* kernel, void** arguments),                \
    (how, kernel, arguments))

#define CUCACHE_LAUNCH_PARAMETERS                                              \
  (const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared, \
   cudaStream_t stream)
#define CUCACHE_LAUNCH_ARGUMENTS \
  (kernel, grid, block, arguments, shared, stream)
#define CUCACHE_SYMBOL_PARAMETERS                                     \
  (const void* symbol, const void* from, size_t bytes, size_t offset, \
   cudaMemcpyKind kind)
#define CUCACHE_SYMBOL_ARGUMENTS (symbol, from, bytes, offset, kind)
#define CUCACHE_LOAD_PARAMETERS                                           \
  (void* library, const void* code, void* jit_options, void** jit_values, \
   unsigned jit_count, void* options, void** values, unsigned count)
#define CUCACHE_LOAD_ARGUMENTS \
  (library, code, jit_options, jit_values, jit_count, options, values, count)

// `CUCACHE_THEN (a, b) c` is `a, b, c`, and `CUCACHE_THEN () c` is `c`.
#define CUCACHE_THEN(...) __VA_ARGS__ __VA_OPT__(, )

#define CUCACHE_DECLARE_REAL(f, parameters, arguments) \
  using Real_##f = cudaError_t parameters;
#define CUCACHE_DECLARE_INTERCEPT(f, parameters, arguments) \
  using Real_##f = cudaError_t parameters;                  \
  CUCACHE_C_API cudaError_t cucacheIntercept_##f(           \
      CUCACHE_THEN parameters Real_##f* real) noexcept;

extern "C" {

// Called first, and again when the program may have loaded more libraries. From
// then on failures are written to stderr, since a program that has never heard
// of cucache will not ask for their cause.
CUCACHE_C_API void cucacheInterceptStart() noexcept;

// Says that the program needs each block of this kind to be a CUDA allocation
// of its own.
CUCACHE_C_API void cucacheInterceptNeedWhole(cucache::MemoryKind kind) noexcept;

// Gives the cache back, and returns whether there was any. If so, `pending` is
// kept for the program's next cudaGetLastError.
CUCACHE_C_API bool cucacheInterceptMakeRoom(cudaError_t pending) noexcept;

CUCACHE_ALLOCATING_CALLS(CUCACHE_DECLARE_INTERCEPT)
CUCACHE_OWNING_CALLS(CUCACHE_DECLARE_INTERCEPT)
CUCACHE_WATCHED_CALLS(CUCACHE_DECLARE_INTERCEPT)
CUCACHE_SHARING_CALLS(CUCACHE_DECLARE_INTERCEPT)
CUCACHE_ATTACHING_CALLS(CUCACHE_DECLARE_REAL)
CUCACHE_RETRIED_CALLS(CUCACHE_DECLARE_REAL)

}  // extern "C"

namespace cucache::detail {

// To a call with the suffix, null is the per-thread stream.
inline cudaStream_t ExplicitPerThread(cudaStream_t stream) {
  return stream != nullptr ? stream : cudaStreamPerThread;
}

// Makes a call to CUDA, and again if it ran out and the cache could be given
// back. The first two are those of the runtime that serves the call, whose last
// error the first try overwrites.
template <typename Call>
cudaError_t WithRoom(Real_cudaPeekAtLastError* peek,
                     Real_cudaGetLastError* clear,
                     bool (*make_room)(cudaError_t), Call call) {
  const cudaError_t pending = peek();
  const cudaError_t error = call();
  if (error != cudaErrorMemoryAllocation || !make_room(pending)) return error;
  clear();
  return call();
}

}  // namespace cucache::detail
