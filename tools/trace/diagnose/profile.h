// What a diagnosis and its page need to know, gathered during one replay.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trace/replay/replay.h"
#include "trace/trace.h"

namespace cucache::trace {

// A pool after `event` events. Past a replay's failure, only the bytes in use
// are known, and the rest are 0.
struct Sample {
  std::size_t event = 0;
  std::size_t in_use_bytes = 0;
  std::size_t cached_bytes = 0;
  std::size_t held_bytes = 0;
  std::uint64_t driver_calls = 0;
};

// The point in a pool's history that has to be explained.
struct Moment {
  enum class Kind {
    kPeak,
    kRecordedFailure,  // The last request that failed in the program.
    kReplayFailure,
    kFailureElsewhere,  // The replay failed in another pool, before the above.
  };

  Kind kind = Kind::kPeak;
  std::size_t played = 0;            // The events before it.
  std::optional<Event> request;      // The one that failed.
  std::vector<std::uint32_t> live;   // The live blocks' allocations, in order.
  std::uint64_t live_bytes = 0;      // Of those.
  std::uint64_t graph_bytes = 0;     // Freed, but kept for graphs.
  std::uint64_t held_bytes = 0;      // At a failure, if it is known.
  std::uint64_t capacity_bytes = 0;  // Likewise: the most that could be held.
  std::vector<Span> layout;          // By address.
  bool layout_is_recorded = false;   // Otherwise it is the replay's.

  std::uint64_t wanted_bytes() const {
    return live_bytes + graph_bytes + failed_bytes();
  }
  std::uint64_t failed_bytes() const {
    return request ? request->live_bytes() : 0;
  }
};

struct PoolProfile {
  std::size_t pool = 0;  // Into Trace::pools and ReplayResult::pools.
  // One for each slice of the trace, taken where the most was in use, so that
  // no peak falls between two.
  std::vector<Sample> samples;
  Moment moment;
};

struct Profile {
  // These bound the page's size, however long the trace.
  static constexpr std::size_t kMaxPools = 4;
  static constexpr std::size_t kSlices = 6000;

  ReplayResult result;  // Up to the failure, if there is one.
  std::string error;    // Why the replay failed; empty if it did not.
  // Any that failed come first, and then the largest.
  std::vector<PoolProfile> pools;
};

// `trace` is a whole program. With no slices, it takes no samples.
Profile ProfileTrace(const Trace& trace, const ReplayOptions& options,
                     std::size_t slices = Profile::kSlices);

}  // namespace cucache::trace
