#include "policy/policy.h"

#include "policy/tuning.h"

namespace cucache::detail {

Source SourceFor(const CuAllocatorOptions& options, MemoryKind kind) {
  if (!options.cache_memory) return Source::kDirect;
  // Host memory cannot be mapped, and is too slow to obtain block by block.
  return kind == MemoryKind::kDevice ? options.source : Source::kSegments;
}

Policy PolicyFor(const CuAllocatorOptions& options, MemoryKind kind,
                 Source source) {
  const bool overlaps =
      options.prefer == Prefer::kOverlap && options.cache_memory;
  const bool stitches = source == Source::kMapped && options.stitch;
  return {
      .reuses = options.cache_memory,
      .splits = source != Source::kDirect,
      .maps = source == Source::kMapped,
      .stitches = stitches,
      .overlaps = overlaps,
      .exchanges = !overlaps && source == Source::kSegments &&
                   kind == MemoryKind::kDevice,
      .small_limit = stitches ? 0 : tuning::kSmallRequest,
      .cache_share = stitches ? MappedTuning(options.memory_factor).cache_share
                              : tuning::kCacheShare,
      .delete_factor = options.delete_factor,
  };
}

std::size_t LimitOf(const CuAllocatorOptions& options, MemoryKind kind) {
  return kind == MemoryKind::kDevice   ? options.limit
         : kind == MemoryKind::kPinned ? options.pinned_limit
                                       : options.managed_limit;
}

}  // namespace cucache::detail
