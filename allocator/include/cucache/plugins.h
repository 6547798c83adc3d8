/* Entry points for PyTorch and CuPy, which load them from libcucache.so by
 * name. docs/python.md has the Python. As in those frameworks' own pools, a
 * freed block serves no other stream until a wait for the whole device has
 * covered it. */
#pragma once

#include "cucache/cucache.h"

#ifdef __cplusplus
extern "C" {
#endif

/* torch.cuda.memory.CUDAPluggableAllocator. PyTorch does not check for null,
 * so a failed allocation throws a cucache::Error. */
CUCACHE_C_API void* cucacheTorchAlloc(size_t bytes, int device,
                                      cucacheStream_t stream);
CUCACHE_C_API void cucacheTorchFree(void* pointer, size_t bytes, int device,
                                    cucacheStream_t stream);
/* Tensor.record_stream. Memory that is not cucache's is ignored. Until its
 * first call, which may be with null, every free is deferred, since PyTorch may
 * be keeping quiet about a block's other streams. */
CUCACHE_C_API void cucacheTorchRecordStream(void* pointer,
                                            cucacheStream_t stream);
/* torch.cuda.empty_cache. */
CUCACHE_C_API void cucacheTorchReset(void);

/* For cupy.cuda.PythonFunctionAllocator, which can pass the current stream.
 * A failure gives null, and cucacheGetLastErrorMessage says why. */
CUCACHE_C_API void* cucacheCupyMallocAsync(size_t bytes, int device,
                                           cucacheStream_t stream);
CUCACHE_C_API void cucacheCupyFreeAsync(void* pointer, cucacheStream_t stream);

/* cupy.cuda.CFunctionAllocator, which passes no stream: these are ordered like
 * cucacheMalloc and cucacheFree. CuPy does not check for null, so a failure is
 * also written to stderr. */
CUCACHE_C_API void* cucacheCupyMalloc(void* unused, size_t bytes, int device);
CUCACHE_C_API void cucacheCupyFree(void* unused, void* pointer, int device);

#ifdef __cplusplus
}
#endif
