#include "trace/page/profile.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

namespace cucache::trace {
namespace {

std::vector<PoolProfile> LargestPools(const Trace& trace) {
  std::vector<std::size_t> order(trace.pools.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) {
    return trace.pools[a].peak_live_bytes > trace.pools[b].peak_live_bytes;
  });
  std::vector<PoolProfile> pools(std::min(order.size(), Profile::kMaxPools));
  for (std::size_t i = 0; i < pools.size(); ++i) pools[i].pool = order[i];
  return pools;
}

// Counts of events, ascending: each slice's first peak, and the end.
std::vector<std::size_t> SamplePoints(const Trace& trace, std::size_t pool) {
  const std::size_t events = trace.events.size();
  const std::size_t slices = std::min(events, Profile::kSlices);
  std::vector<std::size_t> points;
  std::uint64_t live = 0;
  std::size_t i = 0;
  for (std::size_t slice = 1; slice <= slices; ++slice) {
    std::uint64_t most = 0;
    points.push_back(i + 1);
    for (; i < events * slice / slices; ++i) {
      const Event& event = trace.events[i];
      if (event.pool == pool && event.op != Op::kUse) {
        live +=
            event.op == Op::kAlloc ? event.live_bytes() : -event.live_bytes();
      }
      if (live > most) {
        most = live;
        points.back() = i + 1;
      }
    }
  }
  if (points.back() != events) points.push_back(events);
  return points;
}

void TakeSample(const Trace& trace, const Replayer& replayer,
                std::size_t played, PoolProfile& profile) {
  const CuAllocatorStats stats = replayer.Stats(profile.pool);
  profile.samples.push_back({played, stats.in_use_bytes, stats.cached_bytes,
                             stats.held_bytes, stats.driver_calls});
  if (played != trace.pools[profile.pool].peak_event + 1) return;
  profile.at_peak = stats;
  profile.blocks_at_peak = replayer.allocator().Blocks();
  std::erase_if(profile.blocks_at_peak, [&](const BlockInfo& block) {
    return block.device != stats.device || block.kind != stats.kind;
  });
}

Trial TrySource(const Trace& trace, const ReplayOptions& options,
                Source source) {
  Trial trial;
  trial.source = source;
  ReplayOptions changed = ForTrial(options);
  changed.allocator.source = source;
  try {
    trial.min_capacity_bytes = MinCapacity(trace, changed);
    trial.result = Replay(trace, changed);
  } catch (const OutOfMemory&) {
    trial.result.reset();
  } catch (const InvalidArgument&) {
    trial.result.reset();  // `direct` refuses large alignments.
  }
  return trial;
}

}  // namespace

Profile ProfileTrace(const Trace& trace, const ReplayOptions& options,
                     bool with_trials) {
  Profile profile;
  profile.pools = LargestPools(trace);
  std::multimap<std::size_t, PoolProfile*> stops;
  for (PoolProfile& pool : profile.pools) {
    for (const std::size_t point : SamplePoints(trace, pool.pool)) {
      stops.emplace(point, &pool);
    }
  }
  {
    Replayer replayer(trace, options);
    auto stop = stops.begin();
    profile.result = replayer.Run([&](std::size_t played) {
      for (; stop != stops.end() && stop->first == played; ++stop) {
        TakeSample(trace, replayer, played, *stop->second);
      }
      return stop != stops.end() ? stop->first
                                 : std::numeric_limits<std::size_t>::max();
    });
  }
  if (with_trials) {
    for (const Source source :
         {Source::kSegments, Source::kMapped, Source::kDirect}) {
      profile.trials.push_back(TrySource(trace, options, source));
    }
  }
  return profile;
}

}  // namespace cucache::trace
