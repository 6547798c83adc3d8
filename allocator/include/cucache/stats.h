// What an allocator can tell about itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "cucache/types.h"

namespace cucache {

// Requests of at least `min_bytes` and under twice that.
struct BucketStats {
  std::size_t min_bytes = 0;
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t evictions = 0;
};

// One pool: a kind of memory on a device.
struct CuAllocatorStats {
  int device = 0;
  MemoryKind kind = MemoryKind::kDevice;
  Source source = Source::kSegments;  // The one in effect.
  std::string note;                   // Why, if it is not the one asked for.
  double memory_factor = 0;           // In effect; exhaustion lowers it.
  std::size_t limit = 0;

  // Live requests, each padded to its pitch and rounded up to 256 bytes.
  std::size_t in_use_bytes = 0;
  std::size_t peak_in_use_bytes = 0;
  // Freed blocks in the MRU buckets.
  std::size_t cached_bytes = 0;
  std::size_t peak_cached_bytes = 0;
  // Taken from the driver, its rounding included.
  std::size_t held_bytes = 0;
  std::size_t peak_held_bytes = 0;
  std::size_t free_bytes = 0;     // Free spans in the arena.
  std::size_t pending_bytes = 0;  // Freed, and waiting for several streams.
  std::size_t graph_bytes = 0;    // Freed, and kept for a graph.
  std::size_t largest_free_bytes = 0;  // The largest cached block or free span.
  std::size_t live_blocks = 0;

  std::uint64_t malloc_calls = 0;  // That returned a block: hits and misses.
  std::uint64_t free_calls = 0;
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t evictions = 0;
  std::vector<BucketStats> buckets;  // Those that were used, smallest first.

  // Calls that take or return memory or addresses, and the time spent in them.
  std::uint64_t driver_calls = 0;
  double driver_seconds = 0;
  std::uint64_t fences = 0;  // Times a stream was made to wait for another.
  std::uint64_t waits = 0;   // Times the host waited for the device.

  std::size_t streams = 0;  // Threads and streams of which records are kept.
  std::size_t bookkeeping_bytes = 0;  // Host memory for blocks and records.

  // Calls of cudaFree and cudaFreeHost, each of which waits for the device.
  std::uint64_t releases = 0;
  std::uint64_t stalls = 0;  // Fences, waits and releases together.
};

struct BlockInfo {
  enum class State { kLive, kCached, kFree, kPending };

  void* pointer = nullptr;
  std::size_t bytes = 0;  // For a live block, as in_use_bytes counts it.
  int device = 0;
  MemoryKind kind = MemoryKind::kDevice;
  State state = State::kLive;
  std::string tag;             // Of a live block; empty if it has none.
  std::size_t span_bytes = 0;  // With a live block's guard and slack.
  // It lies in a view. The memory behind it is not listed a second time, and so
  // shows as gaps between the other blocks.
  bool stitched = false;
};

}  // namespace cucache
