/* cucache's C interface, on the process-wide allocator.
 *
 * A function named after one of CUDA's has its signature, its error codes and
 * its ordering; docs/migration.md lists what differs. All are thread-safe, and
 * none throws. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "cucache/export.h"
#include "cucache/figures.h"

#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
typedef cudaError_t cucacheError_t;
#else
typedef int cucacheError_t; /* The same values. */
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct CUstream_st* cucacheStream_t; /* cudaStream_t */

/* These return memory that no work is using. */
CUCACHE_C_API cucacheError_t cucacheMalloc(void** pointer, size_t bytes);
CUCACHE_C_API cucacheError_t cucacheMallocPitch(void** pointer, size_t* pitch,
                                                size_t width, size_t height);
CUCACHE_C_API cucacheError_t cucacheMallocHost(void** pointer, size_t bytes);
/* Whatever the flags, the memory is portable, mapped and not write-combined. */
CUCACHE_C_API cucacheError_t cucacheHostAlloc(void** pointer, size_t bytes,
                                              unsigned flags);
/* cudaMemAttachHost is not supported: blocks share an allocation. */
CUCACHE_C_API cucacheError_t cucacheMallocManaged(void** pointer, size_t bytes,
                                                  unsigned flags
#ifdef __cplusplus
                                                  = 1 /* cudaMemAttachGlobal */
#endif
);

/* By default these wait for the block's device, and return a kernel's fault.
 * cucacheFree takes memory of any kind. */
CUCACHE_C_API cucacheError_t cucacheFree(void* pointer);
CUCACHE_C_API cucacheError_t cucacheFreeHost(void* pointer);

/* What they do instead, for the whole process: see free_mode.h. */
typedef enum cucacheFreeMode {
  cucacheFreeModeWait = 0,
  cucacheFreeModeDeferred = 1,
  cucacheFreeModeAsync = 2,
  cucacheFreeModeDefault = 3
} cucacheFreeMode;
CUCACHE_C_API cucacheError_t cucacheSetFreeMode(cucacheFreeMode mode);

/* Waits for the current device, which also ends the hold on the blocks that
 * were freed before it in the deferred mode. */
CUCACHE_C_API cucacheError_t cucacheDeviceSynchronize(void);

/* Says that work on `device` may use the memory of `peer` with no peer access
 * enabled, as cudaMemcpyPeerAsync can, so that cucacheFree covers it too. */
CUCACHE_C_API cucacheError_t cucacheNotePeerAccess(int device, int peer);

/* In stream order, with no wait. */
CUCACHE_C_API cucacheError_t cucacheMallocAsync(void** pointer, size_t bytes,
                                                cucacheStream_t stream);
CUCACHE_C_API cucacheError_t cucacheMallocPitchAsync(void** pointer,
                                                     size_t* pitch,
                                                     size_t width,
                                                     size_t height,
                                                     cucacheStream_t stream);
CUCACHE_C_API cucacheError_t cucacheFreeAsync(void* pointer,
                                              cucacheStream_t stream);
/* Says that `stream`, which must live until the free, also uses the block. */
CUCACHE_C_API cucacheError_t cucacheRecordStream(void* pointer,
                                                 cucacheStream_t stream);
/* With the option long_lived_streams, call this before destroying a stream. */
CUCACHE_C_API cucacheError_t cucacheForgetStream(cucacheStream_t stream);

/* GraphPool and GraphScope: see graph.h. Calls that return nothing accept null,
 * and do nothing with it. */
typedef struct cucacheGraphPool* cucacheGraphPool_t;
typedef struct cucacheGraphScope* cucacheGraphScope_t;

/* Memory for graphs that never run at once. It lasts until the pool has been
 * destroyed and its scopes released, in any order. */
CUCACHE_C_API cucacheError_t cucacheGraphPoolCreate(cucacheGraphPool_t* pool);
CUCACHE_C_API void cucacheGraphPoolDestroy(cucacheGraphPool_t pool);
/* Call before a capture begins. With a null pool the graph shares no memory. */
CUCACHE_C_API cucacheError_t cucacheGraphScopeOpen(cucacheGraphScope_t* scope,
                                                   cucacheGraphPool_t pool);
/* The capture has ended. */
CUCACHE_C_API void cucacheGraphScopeClose(cucacheGraphScope_t scope);
/* The graph will not be launched again, even if it lives on. This ends the
 * handle's life. */
CUCACHE_C_API void cucacheGraphScopeRelease(cucacheGraphScope_t scope);

/* This thread's last failure. The slot is cucache's own, not CUDA's. */
CUCACHE_C_API cucacheError_t cucacheGetLastError(void);
CUCACHE_C_API cucacheError_t cucachePeekAtLastError(void);
/* Its cause in words, or "". Valid until this thread's next failure. */
CUCACHE_C_API const char* cucacheGetLastErrorMessage(void);

/* Whether `pointer` lies anywhere in memory that cucache holds. */
CUCACHE_C_API int cucacheOwns(const void* pointer);

/* Gives unused memory back, leaving each pool at least `floor` bytes.
 * `released` may be null. */
CUCACHE_C_API cucacheError_t cucacheTrim(size_t floor, size_t* released);
/* Announces a cudaDeviceReset, which calls on the legacy stream or a long-lived
 * one would not notice. Here and below, device -1 is the current one. */
CUCACHE_C_API cucacheError_t cucacheBeforeDeviceReset(int device);
/* Caps the device memory held, even while blocks are live; 0 is no cap. */
CUCACHE_C_API cucacheError_t cucacheSetLimit(size_t bytes, int device);
/* Restarts the peaks in the statistics from the present figures. */
CUCACHE_C_API cucacheError_t cucacheResetPeakStats(int device);

/* cudaMemGetInfo as the pool sees it. The free bytes are the largest block that
 * it could give now, from its cache or from the driver, and neither figure
 * exceeds the limit. Either pointer may be null. */
CUCACHE_C_API cucacheError_t cucacheMemGetInfo(size_t* free_bytes,
                                               size_t* total_bytes);

/* Names this thread's allocations, as TagScope does, until the matching pop. */
CUCACHE_C_API cucacheError_t cucachePushTag(const char* name);
CUCACHE_C_API cucacheError_t cucachePopTag(void);

typedef enum cucacheMemoryKind {
  cucacheMemoryDevice = 0,
  cucacheMemoryPinned = 1,
  cucacheMemoryManaged = 2
} cucacheMemoryKind;

#define CUCACHE_MEMBER(type, name) type name;
/* figures.h lists the fields, and says what each means. */
typedef struct cucacheStats {
  CUCACHE_BASIC_FIGURES(CUCACHE_MEMBER)
} cucacheStats;

/* Those and more. Later releases add fields at the end. */
typedef struct cucacheFullStats {
  cucacheStats basic;
  CUCACHE_MORE_FIGURES(CUCACHE_MEMBER)
} cucacheFullStats;
#undef CUCACHE_MEMBER

CUCACHE_C_API cucacheError_t cucacheGetStats(cucacheStats* stats, int device,
                                             cucacheMemoryKind kind);

/* `size` is sizeof(cucacheFullStats), so that a program and a library of
 * different releases agree. Fields that the library lacks are zero. */
CUCACHE_C_API cucacheError_t cucacheGetFullStats(cucacheFullStats* stats,
                                                 size_t size, int device,
                                                 cucacheMemoryKind kind);

typedef enum cucacheReportFormat {
  cucacheReportText = 0,
  cucacheReportJson = 1
} cucacheReportFormat;

/* The usage report. A null `out` is stderr. */
CUCACHE_C_API cucacheError_t
cucachePrintMemoryUsage(FILE* out, cucacheReportFormat format);

#ifdef __cplusplus
}

// As in cuda_runtime.h, a pointer of any type needs no cast.
template <typename T>
cucacheError_t cucacheMalloc(T** pointer, size_t bytes) {
  return cucacheMalloc(static_cast<void**>(static_cast<void*>(pointer)), bytes);
}
template <typename T>
cucacheError_t cucacheMallocPitch(T** pointer, size_t* pitch, size_t width,
                                  size_t height) {
  return cucacheMallocPitch(static_cast<void**>(static_cast<void*>(pointer)),
                            pitch, width, height);
}
template <typename T>
cucacheError_t cucacheHostAlloc(T** pointer, size_t bytes, unsigned flags) {
  return cucacheHostAlloc(static_cast<void**>(static_cast<void*>(pointer)),
                          bytes, flags);
}
template <typename T>
cucacheError_t cucacheMallocHost(T** pointer, size_t bytes,
                                 unsigned flags = 0) {
  return cucacheHostAlloc(pointer, bytes, flags);
}
template <typename T>
cucacheError_t cucacheMallocManaged(T** pointer, size_t bytes,
                                    unsigned flags = 1) {
  return cucacheMallocManaged(static_cast<void**>(static_cast<void*>(pointer)),
                              bytes, flags);
}
template <typename T>
cucacheError_t cucacheMallocAsync(T** pointer, size_t bytes,
                                  cucacheStream_t stream) {
  return cucacheMallocAsync(static_cast<void**>(static_cast<void*>(pointer)),
                            bytes, stream);
}
template <typename T>
cucacheError_t cucacheMallocPitchAsync(T** pointer, size_t* pitch, size_t width,
                                       size_t height, cucacheStream_t stream) {
  return cucacheMallocPitchAsync(
      static_cast<void**>(static_cast<void*>(pointer)), pitch, width, height,
      stream);
}
#endif
