// How large a device a program needs, why, and what would have fitted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trace/diagnose/holders.h"
#include "trace/diagnose/profile.h"
#include "trace/diagnose/remedy.h"
#include "trace/replay/replay.h"
#include "trace/trace.h"

namespace cucache::trace {

enum class Cause { kDemand, kFragmentation, kLeak };
const char* Name(Cause cause);

// About the moment of the profile's first pool.
struct Verdict {
  Cause cause = Cause::kDemand;
  // These two add up to Moment::wanted_bytes.
  std::uint64_t demand_bytes = 0;
  std::uint64_t leak_bytes = 0;
  // Held but not in use at a failure. Otherwise it is what PyTorch reserved
  // beyond the peak, or for any other program what is needed beyond it.
  std::uint64_t fragmentation_bytes = 0;
  // The site that holds, pins or leaks the most, according to the cause. One
  // with a name comes before the blocks that have none.
  Holder culprit;
  Holder largest;                    // Likewise, the one that holds the most.
  std::uint64_t nameless_bytes = 0;  // Live, with no tag or stack.
  // The most that could be held at a failure; 0 if that is not known.
  std::uint64_t room_bytes = 0;
  // The device had more than that, so a cap was in the way.
  bool capped = false;
  std::optional<Remedy> remedy;  // For the failure, unless it is of a leak.
  std::optional<Remedy> leaner;  // Where nothing failed.
  // What PyTorch's own allocator would reserve with expandable segments, if it
  // ran without them and they would fit the room.
  std::optional<std::uint64_t> expandable_bytes;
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
  // The program may need more than its file shows.
  bool needed_is_floor = false;
  std::vector<Trial> trials;          // For a page, if there is time.
  std::vector<std::string> warnings;  // Beyond those of the recorded trace.
};

struct DiagnosisOptions {
  bool for_a_page = false;  // Takes samples, and compares the sources.
  // Otherwise a long trace gets a rougher search, and no comparison.
  bool thorough = false;
};

// A warning for each end of the program that its file lacks.
std::vector<std::string> MissingParts(const Trace& trace);

// `trace` is a whole program. The profile is of a replay with `options`, which
// may fail. Throws HostLimit, and OutOfMemory only if no device would do.
Diagnosis Diagnose(const Trace& trace, const ReplayOptions& options,
                   const DiagnosisOptions& how = {});

}  // namespace cucache::trace
