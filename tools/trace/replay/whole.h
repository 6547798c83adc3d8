// Traces that are made from a trace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "trace/trace.h"

namespace cucache::trace {

// A failed request for more than this is a wrong size, not a need. No simulated
// device could be made for it either.
inline constexpr std::uint64_t kLargestRealRequest = std::uint64_t{16} << 40;

// Everything that the file tells of the program, as events: first the older
// blocks, and then the recorded events with the older blocks' frees among them.
// A request that failed is served and freed at once, as the events after it
// happened without it. Gives nothing if `recorded` is the whole already.
std::optional<Trace> WholeProgram(const Trace& recorded);

// One pool's events, without tags.
Trace OnlyPool(const Trace& trace, std::size_t pool);

// The number by which users know an event: from 1, without the older blocks.
inline std::size_t EventNumber(const Trace& trace, std::size_t played) {
  return played > trace.first_recorded ? played - trace.first_recorded : 0;
}

}  // namespace cucache::trace
