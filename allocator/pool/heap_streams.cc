// Free memory on its way from one stream to another.
#include <algorithm>

#include "pool/heap.h"

namespace cucache::detail {
namespace {

bool Within(const Lane& lane, Breadth breadth) {
  return breadth == Breadth::kEverything || lane.key() == kDefaultsKey ||
         lane.key() == kDeviceKey;
}

// Adds the work that uses the lane's spans, unless it is known to be over.
void DependOnSpans(Dependencies* work, const Lane& lane) {
  std::uint64_t latest = 0;
  lane.spans.ForEach(
      [&](const Block* span) { latest = std::max(latest, span->stamp); });
  if (!lane.timeline->Finished(latest)) Depend(work, *lane.timeline, latest);
}

}  // namespace

std::vector<Lane*> Heap::AllLanes() {
  std::vector<Lane*> all{&lanes_.idle()};
  for (const auto& lane : lanes_.of_streams()) all.push_back(lane.get());
  return all;
}

UsableMemory Heap::UsableBy(const BlockRequest& request) {
  Lane* shared = request.graphs ? graphs_.SharedBy(*request.graphs) : nullptr;
  return {HomeOf(request), shared, lanes_.idle()};
}

Breadth Heap::BreadthDue(StreamKey asker) const {
  const Locked lock(lock_);
  return (holder_ != kEveryone && holder_ != asker) ||
                 lanes_.of_streams().size() > lane_limit_
             ? Breadth::kEverything
             : Breadth::kHandedOver;
}

bool Heap::Expose(const BlockRequest& request) {
  const Locked lock(lock_);
  if (inventory_.cached() == 0) return false;
  for (Lane* lane : AllLanes()) {
    inventory_.Expose(*lane, request.size, request.alignment);
  }
  return true;
}

void Heap::MergeAllCaches() {
  inventory_.MergeCache(lanes_.idle());
  for (const auto& lane : lanes_.of_streams()) inventory_.MergeCache(*lane);
}

void Heap::MergeCaches() {
  const Locked lock(lock_);
  MergeAllCaches();
}

Outstanding Heap::FindOutstanding(Breadth breadth, StreamKey asker,
                                  std::size_t size) {
  const Locked lock(lock_);
  Outstanding found;
  found.nothing = pending_.empty() && !MustCollect(asker) &&
                  (asker == kIdleKey || lanes_.idle().bytes() == 0);
  for (const Pending& entry : pending_) {
    for (const Dependency& work : entry.after) {
      if (!work.finished()) Depend(&found.others, *work.timeline, work.stamp);
    }
  }
  for (const auto& lane : lanes_.of_streams()) {
    if (lane->key() == asker) {
      if (breadth == Breadth::kHandedOver) DependOnSpans(&found.own, *lane);
    } else if (Within(*lane, breadth)) {
      // Whole blocks stay cached for as long as their stream may want them.
      if (policy_.splits || lane->timeline->closed() ||
          lanes_.of_streams().size() > lane_limit_) {
        inventory_.MergeCache(*lane);
      }
      DependOnSpans(&found.others, *lane);
      // No event covers these two, so only a wait for the device can free them.
      const Timeline& timeline = *lane->timeline;
      const bool unmarked =
          timeline.role() == Role::kDevice ||
          (timeline.role() == Role::kRaw && !timeline.Marked(timeline.now()));
      if (unmarked &&
          WorthAWait(policy_, inventory_.accounts(), lane->bytes(), size)) {
        DependOnSpans(&found.overdue, *lane);
      }
      found.nothing = false;
    }
  }
  return found;
}

void Heap::Transfer(Lane& from, Block* span, Lane& to) {
  const std::uint64_t stamp = to.timeline == from.timeline ? span->stamp : 0;
  from.spans.Remove(span);
  inventory_.arena().Merge(to.spans, span, stamp);
}

void Heap::SweepInto(Lane& to, Breadth breadth, StreamKey asker) {
  for (auto entry = pending_.begin(); entry != pending_.end();) {
    if (AllFinished(entry->after)) {
      inventory_.arena().Merge(to.spans, entry->block, 0);
      entry = pending_.erase(entry);
    } else {
      ++entry;
    }
  }
  for (const auto& lane : lanes_.of_streams()) {
    if (lane->key() == asker || !Within(*lane, breadth)) continue;
    const Timeline& timeline = *lane->timeline;
    // A stamp means nothing on another timeline, so only finished work crosses.
    const bool same = &timeline == to.timeline.get();
    for (Block* span : lane->spans.List(&scratch_)) {
      if (same ? to.Follows(timeline, span->stamp)
               : timeline.Finished(span->stamp)) {
        Transfer(*lane, span, to);
      }
    }
  }
  if (breadth == Breadth::kEverything) {
    lanes_.DropEmpty(asker);
    lane_limit_ = NextLaneLimit(lanes_.of_streams().size());
    holder_ = &to == &lanes_.idle() ? kEveryone : asker;
  }
  handed_over_ = 0;
  exempt_ = holder_;
}

void Heap::Sweep(Breadth breadth, StreamKey asker) {
  const Locked lock(lock_);
  SweepInto(lanes_.idle(), breadth, asker);
}

void Heap::Adopt(const Caller& caller, Breadth breadth,
                 const Dependencies& others) {
  const Locked lock(lock_);
  Lane& home = LaneOf(caller);
  Lane& idle = lanes_.idle();
  for (const Dependency& work : others) {
    if (!home.Follows(*work.timeline, work.stamp)) {
      return SweepInto(idle, breadth, caller.key);
    }
  }
  SweepInto(home, breadth, caller.key);
  for (Block* span : idle.spans.List(&scratch_)) Transfer(idle, span, home);
}

Block* Heap::SearchLane(const Lane& lane, const BlockRequest& request,
                        Reach reach) const {
  if (lane.spans.bytes() < request.size) return nullptr;
  return SearchSpans(policy_, inventory_.accounts(), lane.spans, request.size,
                     request.alignment, reach);
}

Block* Heap::ClaimReady(const BlockRequest& request, Reach reach) {
  const Locked lock(lock_);
  const std::size_t size = request.size;
  const UsableMemory usable = UsableBy(request);
  for (Lane* lane : usable.lanes()) {
    if (lane == &lanes_.idle() && policy_.splits) {
      const std::optional<Zone> zone =
          reach == Reach::kAny ? std::nullopt
                               : std::optional(policy_.ZoneOf(size));
      if (Block* block = usable.ClaimJoined(inventory_.arena(), zone, size,
                                            request.alignment)) {
        return block;
      }
    }
    if (Block* span = lane ? SearchLane(*lane, request, reach) : nullptr) {
      return inventory_.Claim(*lane, span, size, request.alignment);
    }
  }
  const Lane& home = HomeOf(request);
  for (const auto& lane : lanes_.of_streams()) {
    Block* span =
        lane.get() != &home ? SearchLane(*lane, request, reach) : nullptr;
    if (span != nullptr && home.Follows(*lane->timeline, span->stamp)) {
      return inventory_.Claim(*lane, span, size, request.alignment);
    }
  }
  return ClaimStitched(request);
}

Pending Heap::ClaimBusy(const BlockRequest& request, Reach reach) {
  const Locked lock(lock_);
  const std::size_t size = request.size;
  for (auto entry = pending_.begin(); entry != pending_.end(); ++entry) {
    if (entry->block->Padding(request.alignment) != 0 ||
        !Suits(policy_, inventory_.accounts(), *entry->block, size,
               request.alignment, reach)) {
      continue;
    }
    Pending claim = *entry;
    if (policy_.splits && claim.block->size > size) {
      entry->block = inventory_.arena().Split(claim.block, size);
    } else {
      pending_.erase(entry);
    }
    return claim;
  }

  // From the lane with the most to spare, which is least likely to miss it.
  const Lane& home = HomeOf(request);
  Lane* richest = nullptr;
  Block* span = nullptr;
  for (const auto& lane : lanes_.of_streams()) {
    // One wait for the device frees all that is held back, not just one span.
    if (lane.get() == &home || lane->key() == kDeviceKey ||
        (richest && lane->bytes() <= richest->bytes())) {
      continue;
    }
    if (Block* fit = SearchLane(*lane, request, reach)) {
      richest = lane.get();
      span = fit;
    }
  }
  if (span == nullptr) return {};
  Pending claim{nullptr, {{richest->timeline, span->stamp}}};
  const std::size_t room = span->size - span->Padding(request.alignment);
  claim.block = inventory_.Claim(
      *richest, span, request.idle ? size : BytesToBorrow(room, size),
      request.alignment);
  return claim;
}

Block* Heap::KeepSurplus(Block* block, const BlockRequest& request) {
  const Locked lock(lock_);
  Lane& home = HomeOf(request);
  Arena& arena = inventory_.arena();
  arena.Merge(home.spans, arena.Split(block, request.size), home.now());
  return block;
}

void Heap::Unclaim(std::list<Pending> claims) {
  const Locked lock(lock_);
  pending_.splice(pending_.end(), claims);
}

bool Heap::Follows(const Caller& caller, const Dependency& work) {
  const Locked lock(lock_);
  return LaneOf(caller).Follows(*work.timeline, work.stamp);
}

void Heap::CountFence(const Caller& caller, const Dependency& work) {
  // A record of old fences only saves new ones, so it need not be complete.
  constexpr std::size_t kRemembered = 256;
  const Locked lock(lock_);
  auto& fenced = LaneOf(caller).fenced;
  if (fenced.size() > kRemembered) fenced.clear();
  fenced[work.timeline->key()] = work.stamp;
}

std::size_t Heap::InFlight(const Lane& home) const {
  // Work that could be anywhere on the device is no stream's to allow for.
  const auto counts = [](const Timeline& timeline, std::uint64_t stamp) {
    return timeline.role() != Role::kDevice && !timeline.Finished(stamp);
  };
  std::size_t bytes = 0;
  for (const Pending& entry : pending_) {
    if (std::any_of(entry.after.begin(), entry.after.end(),
                    [&](const Dependency& work) {
                      return counts(*work.timeline, work.stamp);
                    })) {
      bytes += entry.block->size;
    }
  }
  std::size_t own = 0;
  for (const auto& lane : lanes_.of_streams()) {
    lane->spans.ForEach([&](const Block* span) {
      if (!counts(*lane->timeline, span->stamp)) return;
      (lane.get() == &home ? own : bytes) += span->size;
    });
  }
  // A stream that is alone in its work is kept waiting by no one.
  return bytes != 0 ? bytes + own : 0;
}

std::uint64_t Heap::calls() const {
  const Locked lock(lock_);
  return inventory_.calls();
}

std::uint64_t Heap::passed_between_threads() const {
  const Locked lock(lock_);
  return passed_between_threads_;
}

}  // namespace cucache::detail
