// What the report page shows, gathered during a replay.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "cucache/stats.h"
#include "trace/replay/replay.h"
#include "trace/trace.h"

namespace cucache::trace {

// A pool after `event` events.
struct Sample {
  std::size_t event = 0;
  std::size_t in_use_bytes = 0;
  std::size_t cached_bytes = 0;
  std::size_t held_bytes = 0;
  std::uint64_t driver_calls = 0;
};

struct PoolProfile {
  std::size_t pool = 0;  // Into Trace::pools and ReplayResult::pools.
  // One for each slice of the trace, taken where the most was in use, so that
  // no peak falls between two.
  std::vector<Sample> samples;
  CuAllocatorStats at_peak;
  std::vector<BlockInfo> blocks_at_peak;  // By address.
};

// How the trace fares with one source.
struct Trial {
  Source source = Source::kSegments;
  std::optional<ReplayResult> result;  // Nothing if it does not fit.
  std::optional<std::size_t> min_capacity_bytes;
};

struct Profile {
  // These bound the page's size, however long the trace.
  static constexpr std::size_t kMaxPools = 4;
  static constexpr std::size_t kSlices = 900;

  ReplayResult result;
  std::vector<PoolProfile> pools;  // The largest, largest first.
  std::vector<Trial> trials;       // Empty unless they were asked for.
};

// Trials replay the trace about ten times for each source. Throws OutOfMemory.
Profile ProfileTrace(const Trace& trace, const ReplayOptions& options,
                     bool with_trials);

}  // namespace cucache::trace
