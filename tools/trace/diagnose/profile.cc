#include "trace/diagnose/profile.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>
#include <unordered_map>

namespace cucache::trace {
namespace {

Moment ChooseMoment(const Trace& trace, std::size_t pool) {
  Moment moment;
  moment.played =
      std::min(trace.pools[pool].peak_event + 1, trace.events.size());
  moment.layout = trace.pools[pool].layout;
  moment.layout_is_recorded = !moment.layout.empty();
  const auto failure = std::find_if(
      trace.failures.rbegin(), trace.failures.rend(),
      [&](const Failure& one) { return one.request.pool == pool; });
  if (failure == trace.failures.rend()) return moment;
  moment.kind = Moment::Kind::kRecordedFailure;
  moment.played = failure->event;
  moment.request = failure->request;
  moment.held_bytes = failure->held_bytes;
  moment.capacity_bytes = failure->capacity_bytes;
  return moment;
}

std::vector<PoolProfile> ChoosePools(const Trace& trace) {
  std::vector<PoolProfile> pools;
  for (std::size_t i = 0; i < trace.pools.size(); ++i) {
    pools.push_back({i, {}, ChooseMoment(trace, i)});
  }
  std::ranges::stable_sort(pools, std::greater(), [&](const PoolProfile& one) {
    const TracePool& pool = trace.pools[one.pool];
    return std::tuple(one.moment.request.has_value(),
                      pool.kind == MemoryKind::kDevice, pool.peak_live_bytes);
  });
  pools.resize(std::min(pools.size(), Profile::kMaxPools));
  return pools;
}

// The most is wanted where the live blocks and what graphs keep add up to the
// most, and only a replay can tell the latter.
void MovePeaksForGraphs(const Trace& trace, const ReplayOptions& options,
                        std::vector<PoolProfile>& pools) try {
  struct Wanted {
    std::uint64_t live = 0;
    std::uint64_t kept = 0;
    std::uint64_t most = 0;
  };
  std::vector<Wanted> tallies(pools.size());
  Replayer replayer(trace, ForTrial(options));
  replayer.Run([&](std::size_t played) {
    for (std::size_t i = 0; played != 0 && i < pools.size(); ++i) {
      const Event& event = trace.events[played - 1];
      Wanted& tally = tallies[i];
      if (event.pool == pools[i].pool) tally.live += event.change();
      if (event.op >= Op::kCapture) {
        tally.kept = replayer.Stats(pools[i].pool).graph_bytes;
      }
      if (pools[i].moment.request || tally.live + tally.kept <= tally.most) {
        continue;
      }
      tally.most = tally.live + tally.kept;
      pools[i].moment.played = played;
    }
    return played + 1;
  });
} catch (const DoesNotFit&) {
  return;  // That failure will be the moment.
}

// The start of the recording, each slice's first peak, and the end.
std::vector<Sample> PlanSamples(const Trace& trace, std::size_t pool,
                                std::size_t slices) {
  if (slices == 0) return {};
  const std::size_t recorded = trace.events.size() - trace.first_recorded;
  slices = std::min(slices, recorded);
  Sample now;
  const auto advance = [&] {
    const Event& event = trace.events[now.event++];
    if (event.pool == pool) now.in_use_bytes += event.change();
  };
  while (now.event < trace.first_recorded) advance();
  std::vector<Sample> samples{now};
  for (std::size_t slice = 1; slice <= slices; ++slice) {
    const std::size_t end = trace.first_recorded + recorded * slice / slices;
    advance();
    Sample& most = samples.emplace_back(now);
    while (now.event < end) {
      advance();
      if (now.in_use_bytes > most.in_use_bytes) most = now;
    }
  }
  if (samples.back().event != now.event) samples.push_back(now);
  return samples;
}

void FindLiveBlocks(const Trace& trace, std::size_t pool, Moment& moment) {
  constexpr std::uint32_t kNone = ~std::uint32_t{0};
  moment.live.assign(trace.slots, kNone);
  for (std::size_t i = 0; i < moment.played; ++i) {
    const Event& event = trace.events[i];
    if (event.pool != pool || event.op > Op::kFree) continue;
    moment.live[event.slot] = event.op == Op::kAlloc ? i : kNone;
    moment.live_bytes += event.change();
  }
  std::erase(moment.live, kNone);
  std::ranges::sort(moment.live);
}

std::vector<Span> ReplayedLayout(const Trace& trace, const Replayer& replayer,
                                 const PoolProfile& profile) {
  std::unordered_map<const void*, std::uint32_t> tags;
  for (const std::uint32_t index : profile.moment.live) {
    const Event& event = trace.events[index];
    tags[replayer.Pointer(event.slot)] = event.tag;
  }
  const CuAllocatorStats stats = replayer.Stats(profile.pool);
  std::vector<Span> layout;
  for (const BlockInfo& block : replayer.allocator().Blocks()) {
    if (block.device != stats.device || block.kind != stats.kind) continue;
    Span span{reinterpret_cast<std::uintptr_t>(block.pointer),
              std::max(block.bytes, block.span_bytes)};
    if (block.state == BlockInfo::State::kLive) {
      span.tag = tags[block.pointer];
    } else {
      span.state = block.state == BlockInfo::State::kFree
                       ? Span::State::kFree
                       : Span::State::kCached;
    }
    layout.push_back(span);
  }
  return layout;
}

class Profiler {
 public:
  Profiler(const Trace& trace, const ReplayOptions& options, std::size_t slices)
      : trace_(trace), slices_(slices), replayer_(trace, options) {
    profile_.pools = ChoosePools(trace);
    if (trace.has_graphs) MovePeaksForGraphs(trace, options, profile_.pools);
    for (PoolProfile& pool : profile_.pools) {
      pool.samples = PlanSamples(trace, pool.pool, slices);
      for (Sample& sample : pool.samples) {
        stops_.emplace(sample.event, Stop{&pool, &sample});
      }
      stops_.emplace(pool.moment.played, Stop{&pool, nullptr});
    }
  }

  Profile Run() {
    try {
      profile_.result =
          replayer_.Run([this](std::size_t played) { return Pause(played); });
    } catch (const DoesNotFit& error) {
      profile_.result = replayer_.ResultSoFar();
      profile_.error = error.what();
      CaptureFailure(error.event());
    }
    return std::move(profile_);
  }

 private:
  struct Stop {
    PoolProfile* pool;
    Sample* sample;  // Null for the pool's moment.
  };

  std::size_t Pause(std::size_t played) {
    while (!stops_.empty() && stops_.begin()->first == played) {
      const auto [pool, sample] = stops_.extract(stops_.begin()).mapped();
      if (sample == nullptr) {
        Capture(*pool);
        continue;
      }
      const CuAllocatorStats stats = replayer_.Stats(pool->pool);
      sample->cached_bytes = stats.cached_bytes;
      sample->held_bytes = stats.held_bytes;
      sample->driver_calls = stats.driver_calls;
    }
    return stops_.empty() ? std::numeric_limits<std::size_t>::max()
                          : stops_.begin()->first;
  }

  void Capture(PoolProfile& pool) const {
    FindLiveBlocks(trace_, pool.pool, pool.moment);
    pool.moment.graph_bytes = replayer_.Stats(pool.pool).graph_bytes;
    if (pool.moment.layout_is_recorded) return;
    pool.moment.layout = ReplayedLayout(trace_, replayer_, pool);
  }

  void CaptureFailure(std::size_t event) {
    const Event& request = trace_.events[event];
    std::vector<PoolProfile>& pools = profile_.pools;
    auto failed = std::ranges::find(pools, request.pool, &PoolProfile::pool);
    if (failed == pools.end()) {
      *--failed = {
          request.pool, PlanSamples(trace_, request.pool, slices_), {}};
    }
    std::rotate(pools.begin(), failed, failed + 1);
    for (PoolProfile& pool : pools) {
      if (pool.pool != request.pool && pool.moment.played <= event) continue;
      pool.moment = {};
      pool.moment.kind = Moment::Kind::kFailureElsewhere;
      pool.moment.played = event;
      Capture(pool);
    }
    const CuAllocatorStats& stats = profile_.result.pools[request.pool];
    Moment& moment = pools[0].moment;
    moment.kind = Moment::Kind::kReplayFailure;
    moment.request = request;
    moment.held_bytes = stats.held_bytes;
    moment.capacity_bytes = stats.limit;
    const std::size_t device = profile_.result.capacity_bytes;
    if (stats.kind == MemoryKind::kDevice &&
        (stats.limit == 0 || device < stats.limit)) {
      moment.capacity_bytes = device;
    }
  }

  const Trace& trace_;
  const std::size_t slices_;
  Replayer replayer_;
  Profile profile_;
  std::multimap<std::size_t, Stop> stops_;  // Those to come, by events played.
};

}  // namespace

Profile ProfileTrace(const Trace& trace, const ReplayOptions& options,
                     std::size_t slices) {
  return Profiler(trace, options, slices).Run();
}

}  // namespace cucache::trace
