/* The figures that are kept for each pool, as X(type, name). These lists make
 * the members of CuAllocatorStats, cucacheStats and cucacheFullStats, and the
 * keys of the JSON report.
 *
 * Their order is that of the C structures, so a new figure goes at the very
 * end. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* clang-format off */
#define CUCACHE_BASIC_FIGURES(X)                                               \
  /* Live requests, each padded to its pitch and rounded up to 256 bytes. */   \
  X(size_t, in_use_bytes)                                                      \
  X(size_t, peak_in_use_bytes)                                                 \
  X(size_t, cached_bytes)       /* Freed blocks in the MRU buckets. */         \
  X(size_t, held_bytes)         /* Taken from the driver, as it rounds. */     \
  X(size_t, peak_held_bytes)                                                   \
  X(size_t, largest_free_bytes) /* The largest cached block or free span. */   \
  X(size_t, live_blocks)                                                       \
  X(uint64_t, malloc_calls)     /* That returned a block: hits and misses. */  \
  X(uint64_t, free_calls)                                                      \
  X(uint64_t, hits)                                                            \
  X(uint64_t, misses)                                                          \
  X(uint64_t, driver_calls)     /* That take or return memory or addresses. */ \
  X(uint64_t, fences)           /* Times a stream waited for another. */       \
  X(uint64_t, waits)            /* Times the host waited for the device. */

#define CUCACHE_MORE_FIGURES(X)                                                \
  X(size_t, limit)              /* 0 if there is none. */                      \
  X(size_t, peak_cached_bytes)                                                 \
  X(size_t, free_bytes)         /* Free spans in the arena. */                 \
  X(size_t, pending_bytes)      /* Freed, and waiting for several streams. */  \
  X(size_t, graph_bytes)        /* Freed, and kept for a graph. */             \
  X(uint64_t, evictions)                                                       \
  X(uint64_t, releases)         /* Calls of cudaFree and cudaFreeHost. */      \
  X(uint64_t, stalls)           /* Fences, waits and releases together. */     \
  X(double, driver_seconds)     /* The time spent in the driver calls. */      \
  X(double, memory_factor)      /* In effect; exhaustion lowers it. */         \
  X(size_t, streams)            /* Threads and streams that are on record. */  \
  X(size_t, bookkeeping_bytes)  /* Host memory for blocks and records. */ \
  X(uint64_t, retries)          /* Requests that needed the cache emptied. */
/* clang-format on */

#define CUCACHE_FIGURES(X) CUCACHE_BASIC_FIGURES(X) CUCACHE_MORE_FIGURES(X)
