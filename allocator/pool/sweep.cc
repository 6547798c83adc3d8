#include "pool/sweep.h"

#include <algorithm>

#include "pool/put_away.h"

namespace cucache::detail {
namespace {

template <typename Visit>
void ForEachOther(Holdings& held, Breadth breadth, StreamKey asker,
                  Visit visit) {
  if (breadth == Breadth::kHandedOver) {
    if (held.inventory.policy().keeps_to_stream) return;
    Lane* defaults = held.lanes.Find(kDefaultsKey);
    if (defaults != nullptr && asker != kDefaultsKey) visit(*defaults);
    return;
  }
  for (const auto& lane : held.lanes.of_streams()) {
    if (lane->key != asker) visit(*lane);
  }
}

bool IsBusy(const Lane& lane) {
  return lane.spans->bytes() != 0 && !lane.timeline->Finished(lane.latest);
}

void DependOnUnfinished(Prerequisites* all, const Prerequisites& more) {
  for (const Prerequisite& work : more) {
    if (!work.finished()) Depend(all, *work.timeline, work.stamp);
  }
}

// Gives `to` all the spans of `from`, none of which has a stamp. The longer
// list stays as it is, so streams that take turns pass a million spans at once.
void PassAll(Holdings& held, Lane& from, Lane& to) {
  if (from.spans->bytes() == 0) return;
  from.spans->NewRound();
  if (to.spans->HasFewerThan(*from.spans)) to.spans.swap(from.spans);
  from.spans->ForEach([&](Block* span) {
    from.spans->Remove(span);
    held.arena().Merge(*to.spans, span, span->stamp);
  });
  to.Expect(0);
}

// A stamp means nothing on another timeline, so only finished work crosses,
// unless the two lanes have one timeline and `to` follows that work.
void PassFinished(Holdings& held, Lane& from, Lane& to) {
  const Timeline& timeline = *from.timeline;
  const bool same = &timeline == to.timeline.get();
  const auto passes = [&](std::uint64_t stamp) {
    return same ? to.Follows(timeline, stamp) : timeline.Finished(stamp);
  };
  if (from.spans->bytes() == 0 || !passes(from.earliest)) return;

  Link* busy = nullptr;
  from.spans->ForEachRecent([&](Block* span) {
    if (timeline.Finished(span->stamp)) {
      span->stamp = 0;
    } else {
      from.spans->Remove(span);
      span->next = std::exchange(busy, span);
    }
  });
  PassAll(held, from, to);
  from.earliest = UINT64_MAX;
  from.latest = 0;
  while (auto* span = static_cast<Block*>(busy)) {
    busy = span->next;
    const bool follows = same && passes(span->stamp);
    held.inventory.Merge(follows ? to : from, span, span->stamp);
  }
}

void SweepWaitingInto(Holdings& held, Lane& to) {
  ReturnHeldBack(held);
  held.pending.remove_if([&](const Pending& entry) {
    if (!AllFinished(entry.after)) return false;
    if (entry.home == 0) {
      held.inventory.Merge(to, entry.block, 0);
    } else {
      Lane& home = held.lanes.Of(entry.home, held.timelines.whole.get());
      held.inventory.Merge(home, entry.block, home.now());
    }
    return true;
  });
}

void SweepInto(Holdings& held, Lane& to, Breadth breadth, StreamKey asker) {
  SweepWaitingInto(held, to);
  ForEachOther(held, breadth, asker,
               [&](Lane& lane) { PassFinished(held, lane, to); });
  if (breadth == Breadth::kHandedOver) return held.sweeps.SweptHandedOver();
  held.lanes.DropEmpty(asker);
  held.sweeps.SweptEverything(
      &to != &held.lanes.idle() ? std::optional(asker) : std::nullopt,
      held.lanes.of_streams().size());
}

}  // namespace

bool MergeEveryCache(Holdings& held) {
  if (held.inventory.cached() == 0) return false;
  held.lanes.ForEach([&](Lane& lane) { held.inventory.MergeCache(lane); });
  return true;
}

void MergeCaches(Holdings& held, Breadth breadth, StreamKey asker) {
  ForEachOther(held, breadth, asker,
               [&](Lane& lane) { held.inventory.MergeCache(lane); });
}

void MergeAbandonedCaches(Holdings& held, Breadth breadth, StreamKey asker) {
  ForEachOther(held, breadth, asker, [&](Lane& lane) {
    if (lane.timeline->closed() || held.sweeps.crowded()) {
      held.inventory.MergeCache(lane);
    }
  });
}

Outstanding FindOutstanding(Holdings& held, Breadth breadth, StreamKey asker) {
  Outstanding found;
  found.nothing = held.pending.empty() && !held.sweeps.IsDue(asker) &&
                  (asker == kIdleKey || held.lanes.idle().bytes() == 0);
  for (const Pending& entry : held.pending) {
    if (!entry.deferred) DependOnUnfinished(&found.others, entry.after);
  }
  ForEachOther(held, breadth, asker, [&](Lane& lane) {
    if (IsBusy(lane)) Depend(&found.others, *lane.timeline, lane.latest);
    found.nothing = false;
  });
  const Lane* own = asker != kIdleKey ? held.lanes.Find(asker) : nullptr;
  if (breadth == Breadth::kHandedOver && own != nullptr && IsBusy(*own)) {
    Depend(&found.own, *own->timeline, own->latest);
  }
  return found;
}

Prerequisites FindDeferred(Holdings& held) {
  Prerequisites found;
  for (const Pending& entry : held.pending) {
    if (entry.deferred) DependOnUnfinished(&found, entry.after);
  }
  return found;
}

std::size_t InFlight(Holdings& held, const Lane& home) {
  // Work that could be anywhere on the device is no stream's to allow for.
  const auto counts = [](const Timeline& timeline, std::uint64_t stamp) {
    return timeline.role() != Role::kDevice && !timeline.Finished(stamp);
  };
  std::size_t bytes = 0;
  for (const Pending& entry : held.pending) {
    if (std::any_of(entry.after.begin(), entry.after.end(),
                    [&](const Prerequisite& work) {
                      return counts(*work.timeline, work.stamp);
                    })) {
      bytes += entry.block->size;
    }
  }
  const auto busy_in = [&](const Lane& lane) {
    std::size_t busy = 0;
    if (lane.timeline != nullptr && counts(*lane.timeline, lane.latest)) {
      lane.spans->ForEachRecent([&](const Block* span) {
        if (counts(*lane.timeline, span->stamp)) busy += span->size;
      });
    }
    return busy;
  };
  for (const auto& lane : held.lanes.of_streams()) {
    if (lane.get() != &home) bytes += busy_in(*lane);
  }
  // A stream that is alone in its work is kept waiting by no one.
  return bytes != 0 ? bytes + busy_in(home) : 0;
}

void Sweep(Holdings& held, Breadth breadth, StreamKey asker) {
  SweepInto(held, held.lanes.idle(), breadth, asker);
}

void Adopt(Holdings& held, Breadth breadth, const Caller& caller) {
  Lane& home = held.LaneOf(caller);
  SweepInto(held, home, breadth, caller.key);
  PassAll(held, held.lanes.idle(), home);
}

void SweepWaiting(Holdings& held) { SweepWaitingInto(held, held.lanes.idle()); }

}  // namespace cucache::detail
