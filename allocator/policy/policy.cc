#include "policy/policy.h"

namespace cucache::detail {

Source SourceFor(const CuAllocatorOptions& options, MemoryKind kind) {
  if (!options.cache_memory) return Source::kDirect;
  // Host memory cannot be mapped, and is too slow to obtain block by block.
  return kind == MemoryKind::kDevice ? options.source : Source::kSegments;
}

Policy PolicyFor(const CuAllocatorOptions& options, MemoryKind kind,
                 Source source) {
  return {
      .source = source,
      .stitches = source == Source::kMapped && options.stitch,
      .overlaps = options.prefer == Prefer::kOverlap && options.cache_memory,
      .keeps_to_stream = options.keep_to_stream && kind == MemoryKind::kDevice,
      .delete_factor = options.delete_factor,
  };
}

Budget BudgetFor(const CuAllocatorOptions& options, MemoryKind kind,
                 std::size_t device_bytes) {
  const auto cap = [](std::size_t bytes) { return bytes ? bytes : kUnlimited; };
  if (kind != MemoryKind::kDevice) {
    return Budget(options.memory_factor, kUnlimited,
                  cap(kind == MemoryKind::kPinned ? options.pinned_limit
                                                  : options.managed_limit));
  }
  const std::size_t limit = std::min(
      cap(options.limit), cap(Scale(device_bytes, options.limit_share)));
  const std::size_t reservation =
      options.cache_memory
          ? std::min(RoundUp(std::min(options.initial_reservation, kMaxRequest),
                             tuning::kPage),
                     RoundDown(limit, tuning::kPage))
          : 0;
  return Budget(options.memory_factor, device_bytes, limit, reservation);
}

}  // namespace cucache::detail
