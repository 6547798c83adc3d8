// What an allocator can tell about itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "cucache/figures.h"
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
  std::vector<BucketStats> buckets;   // Those that were used, smallest first.

  // One member for each figure of figures.h.
#define CUCACHE_MEMBER(type, name) type name = 0;
  CUCACHE_FIGURES(CUCACHE_MEMBER)
#undef CUCACHE_MEMBER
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
