#include "trace/diagnose/holders.h"

#include <algorithm>
#include <map>
#include <optional>

#include "trace/sites.h"

namespace cucache::trace {
namespace {

constexpr std::size_t kPeriods = Growth::kPeriods;
using Floors = std::array<std::uint64_t, kPeriods>;

// A floor must never fall, and must rise this often, from a first rise to a
// last that are this many periods apart, the last being this near the end.
constexpr std::size_t kLeastRises = 4;
constexpr std::size_t kLeastSpread = 6;
constexpr std::size_t kFinalPeriods = 4;
constexpr std::int64_t kLeastBlocksGained = 3;

// Repeated steps free far more than they leave behind, and one forward pass
// does not. A pass grows at many sites, so a few named ones need less proof.
constexpr double kTurnover = 2;
constexpr double kTurnoverOfAFew = 0.25;
constexpr std::size_t kAFewSites = 3;

class Tally {
 public:
  void Add(std::uint32_t site, std::uint64_t bytes, std::size_t blocks = 1) {
    Holder& holder = holders_[site];
    holder = {site, holder.bytes + bytes, holder.blocks + blocks};
  }

  std::vector<Holder> LargestFirst() const {
    std::vector<Holder> holders;
    holders.reserve(holders_.size());
    for (const auto& entry : holders_) holders.push_back(entry.second);
    std::ranges::stable_sort(holders, std::greater(), &Holder::bytes);
    return holders;
  }

 private:
  std::map<std::uint32_t, Holder> holders_;
};

std::vector<Holder> ByName(const Trace& trace,
                           const std::vector<Holder>& holders) {
  Namesakes namesakes(trace);
  Tally tally;
  for (const Holder& holder : holders) {
    tally.Add(namesakes.Of(holder.site), holder.bytes, holder.blocks);
  }
  return tally.LargestFirst();
}

std::vector<Growth> ByName(const Trace& trace,
                           const std::vector<Growth>& sites) {
  Namesakes namesakes(trace);
  std::map<std::uint32_t, Growth> sums;
  for (const Growth& growth : sites) {
    const std::uint32_t site = namesakes.Of(growth.site);
    Growth& sum = sums.try_emplace(site, Growth{site}).first->second;
    sum.bytes += growth.bytes;
    for (std::size_t i = 0; i < kPeriods; ++i) {
      sum.floors[i] += growth.floors[i];
    }
  }
  std::vector<Growth> merged;
  merged.reserve(sums.size());
  for (const auto& entry : sums) merged.push_back(entry.second);
  return merged;
}

// Where to stop looking for growth: at the program's own failure, or else at
// its last allocation. What follows either is mostly its cleaning up.
std::size_t Horizon(const Trace& trace, std::size_t pool) {
  for (auto failure = trace.failures.rbegin(); failure != trace.failures.rend();
       ++failure) {
    if (failure->request.pool == pool) return failure->event;
  }
  std::size_t end = trace.events.size();
  while (end > trace.first_recorded &&
         (trace.events[end - 1].op != Op::kAlloc ||
          trace.events[end - 1].pool != pool)) {
    --end;
  }
  return end;
}

struct History {
  std::vector<Floors> floors;  // By site.
  // By site: the blocks that it gained after the first period.
  std::vector<std::int64_t> gained;
  Floors freed{};  // The bytes freed in each period.
};

History Follow(const Trace& trace, std::size_t pool, std::size_t horizon) {
  History history;
  history.floors.resize(trace.tags.size());
  history.gained.resize(trace.tags.size());
  std::vector<std::uint64_t> live(trace.tags.size());
  std::size_t i = 0;
  for (; i < trace.first_recorded; ++i) {
    const Event& event = trace.events[i];
    if (event.pool == pool) live[event.tag] += event.change();
  }
  for (std::size_t period = 0; period < kPeriods; ++period) {
    std::vector<std::uint64_t> least = live;
    const std::size_t end =
        trace.first_recorded +
        (horizon - trace.first_recorded) * (period + 1) / kPeriods;
    for (; i < end; ++i) {
      const Event& event = trace.events[i];
      if (event.pool != pool) continue;
      live[event.tag] += event.change();
      if (period != 0 && event.op <= Op::kFree) {
        history.gained[event.tag] += event.op == Op::kAlloc ? 1 : -1;
      }
      if (event.op != Op::kFree) continue;
      history.freed[period] += event.live_bytes();
      least[event.tag] = std::min(least[event.tag], live[event.tag]);
    }
    for (std::size_t site = 0; site < live.size(); ++site) {
      history.floors[site][period] = least[site];
    }
  }
  return history;
}

// The period in which steady growth begins. The first is for starting up.
std::optional<std::size_t> StartOfGrowth(const Floors& floors) {
  std::vector<std::size_t> rises;
  for (std::size_t period = 2; period < kPeriods; ++period) {
    if (floors[period] < floors[period - 1]) return std::nullopt;
    if (floors[period] > floors[period - 1]) rises.push_back(period);
  }
  if (rises.size() < kLeastRises || rises.back() - rises[0] < kLeastSpread ||
      rises.back() < kPeriods - kFinalPeriods) {
    return std::nullopt;
  }
  return rises[0] - 1;
}

std::uint64_t NamelessLeftovers(const Trace& trace, std::size_t pool) {
  std::uint64_t bytes = 0;
  for (const Event& block : trace.leftovers) {
    if (block.pool == pool && block.tag == 0) bytes += block.live_bytes();
  }
  return bytes;
}

}  // namespace

std::vector<Holder> FindHolders(const Trace& trace, const Moment& moment) {
  return ByName(trace, FindHoldersByStack(trace, moment));
}

std::vector<Holder> FindHoldersByStack(const Trace& trace,
                                       const Moment& moment) {
  Tally tally;
  for (const std::uint32_t index : moment.live) {
    tally.Add(trace.events[index].tag, trace.events[index].live_bytes());
  }
  if (moment.request)
    tally.Add(moment.request->tag, moment.request->live_bytes());
  return tally.LargestFirst();
}

bool IsGapBetween(const Span& span, const Span& next) {
  return next.starts_segment || next.address != span.address + span.bytes;
}

std::uint64_t GapBytes(std::span<const Span> layout) {
  std::uint64_t gaps = 0;
  for (std::size_t i = 0; i < layout.size();) {
    std::uint64_t unused = 0;
    bool pinned = false;
    do {
      const bool live = layout[i].state == Span::State::kLive;
      pinned |= live;
      if (!live) unused += layout[i].bytes;
    } while (++i < layout.size() && !IsGapBetween(layout[i - 1], layout[i]));
    if (pinned) gaps += unused;
  }
  return gaps;
}

std::vector<Holder> FindPins(const Trace& trace, std::span<const Span> layout) {
  Tally tally;
  const auto joined = [&](std::size_t i) {
    return i > 0 && i < layout.size() &&
           !IsGapBetween(layout[i - 1], layout[i]);
  };
  for (std::size_t i = 0; i < layout.size();) {
    if (layout[i].state == Span::State::kLive) {
      ++i;
      continue;
    }
    const Span* pin = joined(i) ? &layout[i - 1] : nullptr;
    std::uint64_t unused = 0;
    do {
      unused += layout[i++].bytes;
    } while (joined(i) && layout[i].state != Span::State::kLive);
    if (joined(i) && (pin == nullptr || layout[i].bytes < pin->bytes)) {
      pin = &layout[i];
    }
    if (pin != nullptr) tally.Add(pin->tag, unused);
  }
  return ByName(trace, tally.LargestFirst());
}

GrowingSites FindGrowth(const Trace& trace, const PoolProfile& profile) {
  const History history =
      Follow(trace, profile.pool, Horizon(trace, profile.pool));
  std::vector<std::uint64_t> live(trace.tags.size());
  for (const std::uint32_t index : profile.moment.live) {
    live[trace.events[index].tag] += trace.events[index].live_bytes();
  }
  GrowingSites growing;
  std::uint64_t risen = 0;
  std::size_t start = kPeriods;
  for (std::uint32_t site = 0; site < live.size(); ++site) {
    const Floors& floors = history.floors[site];
    const std::optional<std::size_t> began = StartOfGrowth(floors);
    // A leak piles blocks up. A cache that replaces its blocks with larger ones
    // does not.
    if (!began || history.gained[site] < kLeastBlocksGained) continue;
    // A whole stack has one purpose. A bare tag may also cover lasting blocks
    // from the start and passing ones, which are left out.
    std::uint64_t kept =
        trace.tag_stacks[site] != 0
            ? live[site]
            : std::clamp(live[site], floors[1], floors.back()) - floors[1];
    // Growth with no name is weak evidence, and none if it is given back.
    if (site == 0 && trace.failures.empty())
      kept = std::min(kept, NamelessLeftovers(trace, profile.pool));
    if (kept == 0) continue;
    growing.sites.push_back({site, kept, floors});
    growing.stacks.insert(site);
    growing.bytes += kept;
    risen += floors.back() - floors[1];
    start = std::min(start, *began);
  }
  if (growing.sites.empty()) return growing;
  growing.sites = ByName(trace, growing.sites);
  const bool a_few =
      growing.sites.size() <= kAFewSites && growing.sites[0].site != 0;
  double freed = 0;
  for (; start < kPeriods; ++start) freed += history.freed[start];
  growing.like_a_leak = freed >= risen * (a_few ? kTurnoverOfAFew : kTurnover);
  std::ranges::stable_sort(growing.sites, std::greater(), &Growth::bytes);
  return growing;
}

}  // namespace cucache::trace
