// Which call sites a moment's memory is owed to. A site is a value of
// Event::tag, and stands for all of its name. Each list is largest first.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "trace/diagnose/profile.h"
#include "trace/trace.h"

namespace cucache::trace {

struct Holder {
  std::uint32_t site = 0;
  std::uint64_t bytes = 0;
  std::size_t blocks = 0;
};

// The bytes live, and those of the request that failed.
std::vector<Holder> FindHolders(const Trace& trace, const Moment& moment);
// The same, with sites of one name kept apart.
std::vector<Holder> FindHoldersByStack(const Trace& trace,
                                       const Moment& moment);

// Unused bytes that a site's blocks keep from merging or being released. Each
// unused run is owed to the smaller of the live blocks that it touches.
std::vector<Holder> FindPins(const Trace& trace, std::span<const Span> layout);

// The unused bytes in segments that hold a live block, and so cannot be
// released.
std::uint64_t GapBytes(std::span<const Span> layout);

// Whether `next` is in another segment than `span`, which comes before it.
bool IsGapBetween(const Span& span, const Span& next);

// A site whose live bytes keep growing.
struct Growth {
  // The recording is cut into this many periods.
  static constexpr std::size_t kPeriods = 16;

  std::uint32_t site = 0;
  std::uint64_t bytes = 0;  // That it has kept, by the moment.
  std::array<std::uint64_t, kPeriods> floors{};  // The least live in each.
};

struct GrowingSites {
  std::vector<Growth> sites;
  std::set<std::uint32_t> stacks;  // The same, with those of one name apart.
  std::uint64_t bytes = 0;
  // False if the growth looks like one step that builds up its results, as a
  // forward pass does, rather than like what repeated steps leave behind.
  bool like_a_leak = false;
};

GrowingSites FindGrowth(const Trace& trace, const PoolProfile& profile);

}  // namespace cucache::trace
