// How large a device a program needs, why, and what would have fitted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trace/diagnose/holders.h"
#include "trace/diagnose/profile.h"
#include "trace/replay/replay.h"
#include "trace/trace.h"

namespace cucache::trace {

enum class Cause { kDemand, kFragmentation, kLeak };
const char* Name(Cause cause);

// A source and a device with which a replay of the whole program completed.
struct Remedy {
  Source source = Source::kSegments;
  std::size_t capacity_bytes = 0;
};

// About the moment of the profile's first pool.
struct Verdict {
  Cause cause = Cause::kDemand;
  // These two add up to the bytes live and the request that failed.
  std::uint64_t demand_bytes = 0;
  std::uint64_t leak_bytes = 0;
  // Held but not in use at a failure, and otherwise needed beyond the peak.
  std::uint64_t fragmentation_bytes = 0;
  // The site that holds, pins or leaks the most, according to the cause.
  Holder culprit;
  // The most that could be held at a failure; 0 if that is not known.
  std::uint64_t room_bytes = 0;
  std::optional<Remedy> remedy;  // Within that room, if any source fits it.
};

// How the program fares with one source. Nothing if it does not run.
struct Trial {
  Source source = Source::kSegments;
  std::optional<ReplayResult> result;
  std::size_t needed_bytes = 0;
};

struct Diagnosis {
  Profile profile;
  std::size_t needed_bytes = 0;  // The largest of the next.
  // By pool; 0 for pinned and managed memory.
  std::vector<std::size_t> needed_by_pool;
  std::vector<GrowingSites> growth;  // As Profile::pools.
  Verdict verdict;
  std::vector<Trial> trials;          // For a page, if there is time.
  std::vector<std::string> warnings;  // Beyond those of the recorded trace.
};

struct DiagnosisOptions {
  bool for_a_page = false;  // Takes samples, and compares the sources.
  // Otherwise a long trace gets a rougher search, and no comparison.
  bool thorough = false;
};

// `trace` is a whole program. The profile is of a replay with `options`, which
// may fail. Throws OutOfMemory only if no device would do.
Diagnosis Diagnose(const Trace& trace, const ReplayOptions& options,
                   const DiagnosisOptions& how = {});

}  // namespace cucache::trace
