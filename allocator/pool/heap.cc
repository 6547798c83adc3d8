#include "pool/heap.h"

#include <algorithm>
#include <iterator>
#include <limits>

#include "core/eviction.h"

namespace cucache::detail {
namespace {

std::size_t Scale(std::size_t bytes, double factor) {
  return static_cast<std::size_t>(static_cast<double>(bytes) * factor);
}

}  // namespace

std::size_t Heap::LargestFor(std::size_t size) const {
  // Within the factor, so that live blocks alone never pass it.
  return size + Scale(size, std::min(policy_.memory_factor - 1, 0.25));
}

inline void Heap::Evicted(Lane& lane, Block* block) {
  cached_ -= block->size;
  ++evictions_[BucketOf(block->bin)];
  table_.Remove(block);
  arena_.Merge(lane.spans, block, lane.now());
}

[[gnu::noinline, gnu::flatten]] void Heap::BoundCache(Lane& lane,
                                                      std::size_t budget) {
  // A block that is a large part of the budget goes, whatever its age.
  const unsigned bulky = BinFrom(budget / 4);
  for (unsigned bin = 0; (bin = lane.cache.TopBin()) >= bulky;) {
    Block* block = lane.cache.Oldest(bin);
    lane.cache.Remove(block);
    Evicted(lane, block);
    if (lane.cache.bytes() <= budget) return;
  }
  // Rounds are large, so that they are rare.
  EvictRound(lane, lane.cache.bytes() - budget / 2);
}

[[gnu::noinline, gnu::flatten]] void Heap::EvictRound(Lane& lane,
                                                      std::size_t bytes) {
  bytes = std::max(bytes, Scale(peak_in_use_, policy_.delete_factor));
  const std::size_t keep =
      lane.cache.bytes() - std::min(lane.cache.bytes(), bytes);
  // The last round's bar is a good first guess, and saves a pass.
  for (double bar = 2 * last_bar_; lane.cache.bytes() > keep;) {
    last_bar_ = bar;
    bar = EvictFrom(lane.cache, frees_, bar,
                    [&](Block* block) { Evicted(lane, block); }) /
          4;
  }
}

[[gnu::noinline, gnu::flatten]] Block* Heap::Take(Lane& lane, std::size_t size,
                                                  std::size_t alignment) {
  return TakeInline(lane, size, alignment);
}

[[gnu::noinline]] Block* Heap::TakeElsewhere(Lane& lane, std::size_t size,
                                             std::size_t alignment) {
  if (!policy_.splits) {
    for (Lane* from : {&lane, &idle_}) {
      if (Block* block =
              from->cache.FindNear(size, LargestFor(size), alignment)) {
        return TakeFound(*from, block, size);
      }
    }
    return nullptr;
  }
  if (!lane.cache.empty()) {
    MergeCache(lane);
    return Take(lane, size, alignment);
  }
  return &lane == &idle_ ? nullptr : Take(idle_, size, alignment);
}

[[gnu::flatten]] void Heap::MergeCache(Lane& lane) {
  lane.cache.ForEachBin([&](unsigned bin) {
    lane.cache.ForEachIn(bin, [&](Block* block) {
      lane.cache.Remove(block);
      Evicted(lane, block);
    });
  });
}

void Heap::MergeCaches() {
  ForEachLane([&](Lane& lane) { MergeCache(lane); });
}

void Heap::Evict(std::size_t bytes) {
  bytes = std::max(bytes, Scale(peak_in_use_, policy_.delete_factor));
  const std::size_t keep = cached_ - std::min(cached_, bytes);
  // Each block costs a driver call, so none goes before its exact turn.
  for (double bar = std::numeric_limits<double>::max(); cached_ > keep;) {
    double best = 0;
    ForEachLane([&](Lane& lane) {
      best = std::max(best,
                      EvictFrom(lane.cache, frees_, bar,
                                [&](Block* block) { Evicted(lane, block); }));
    });
    bar = best;
  }
}

void Heap::Offer(const Need& need) {
  ForEachLane([&](Lane& lane) {
    if (Block* block = lane.cache.FindNear(need.size, LargestFor(need.size),
                                           need.alignment)) {
      lane.cache.Remove(block);
      Evicted(lane, block);
    }
  });
}

Block* Heap::FindSpan(Lane& lane, const Need& need, bool any_zone) const {
  if (!policy_.reuses) return nullptr;
  const auto find = [&](Zone zone) {
    return lane.spans.FindBest(zone, need.size, need.alignment);
  };
  const Zone zone = ZoneOf(need.size);
  Block* span = find(zone);
  if (span == nullptr && (any_zone || !policy_.splits)) {
    span = find(zone == kSmallZone ? kLargeZone : kSmallZone);
  }
  if (span == nullptr) return nullptr;
  if (policy_.splits) {
    return any_zone || !Oversized(span, need.size, need.alignment) ? span
                                                                   : nullptr;
  }
  const bool suits = Arena::IsWholeRegion(span) &&
                     span->size <= LargestFor(need.size) &&
                     span->Padding(need.alignment) == 0;
  return suits ? span : nullptr;
}

Block* Heap::Claim(Lane& lane, Block* span, const Need& need) {
  const std::size_t size =
      policy_.splits ? need.size : span->size - span->Padding(need.alignment);
  return arena_.Cut(lane.spans, span, size, need.alignment);
}

Lane* Heap::FindLane(std::uint64_t id) {
  if (id == 0) return &idle_;
  const auto found = lanes_.find(id);
  return found == lanes_.end() ? nullptr : found->second.get();
}

Lane& Heap::LaneOf(const Actor& actor) {
  if (Lane* lane = FindLane(actor.id)) return *lane;
  ++lanes_made_;
  Lane& lane =
      *lanes_.emplace(actor.id, std::make_unique<Lane>(actor)).first->second;
  if (actor.role() == Role::kRaw)
    raw_lanes_[actor.timeline->stream_id()] = &lane;
  return lane;
}

void Heap::Transfer(Lane& from, Block* span, Lane& to) {
  const std::uint64_t stamp = to.timeline == from.timeline ? span->stamp : 0;
  from.spans.Remove(span);
  arena_.Merge(to.spans, span, stamp);
}

Heap::Litter Heap::Sweep(Timeline& defaults, const Lane* keep, bool from_keep) {
  Litter litter;
  for (auto next = pending_.begin(); next != pending_.end();) {
    const auto entry = next++;
    if (std::all_of(entry->after.begin(), entry->after.end(),
                    [](const Dependency& work) { return work.finished(); })) {
      arena_.Merge(idle_.spans, entry->block, 0);
      litter.pending.splice(litter.pending.end(), pending_, entry);
    }
  }

  const auto exited = [](const Lane& lane) {
    return lane.thread && lane.thread->exited;
  };
  Lane* heir = nullptr;
  if (std::any_of(lanes_.begin(), lanes_.end(),
                  [&](const auto& entry) { return exited(*entry.second); })) {
    heir = &LaneOf({defaults.id(), &defaults});
  }

  for (auto next = lanes_.begin(); next != lanes_.end();) {
    const auto entry = next++;
    Lane& lane = *entry->second;
    if (&lane == keep && !from_keep) continue;
    const Timeline& timeline = *lane.timeline;
    const bool orphan = heir != nullptr && exited(lane);
    const bool raw = timeline.role() == Role::kRaw;
    // A dead Stream's lane stays while its work does, since the Free of a block
    // that it took must find its timeline.
    const bool spent =
        (raw || timeline.closed()) && timeline.Finished(timeline.now());
    if (orphan || (spent && policy_.splits) || timeline.closed()) {
      MergeCache(lane);
    }
    for (Block* span : lane.spans.List()) {
      if (timeline.Finished(span->stamp)) {
        Transfer(lane, span, idle_);
      } else if (orphan) {
        Transfer(lane, span, *heir);
      }
    }
    if ((orphan || spent || raw) && lane.bytes() == 0 && &lane != keep) {
      if (raw) raw_lanes_.erase(timeline.stream_id());
      litter.lanes.push_back(std::move(entry->second));
      lanes_.erase(entry);
    }
  }
  return litter;
}

void Heap::Absorb(Lane& lane, const Need& need) {
  if (&lane == &idle_ || lane.spans.bytes() == 0) return;
  const auto usable = [&](const Block* block) {
    return lane.spans.Has(block) || idle_.spans.Has(block);
  };
  for (Block* first : idle_.spans.List()) {
    if (lane.spans.Has(first->left)) first = first->left;
    if (usable(first->left)) continue;  // Its run starts at another idle span.
    std::vector<Block*> gains;
    std::size_t bytes = 0;
    for (Block* span = first; usable(span); span = span->right) {
      if (idle_.spans.Has(span)) gains.push_back(span);
      bytes += span->size;
      if (bytes >= first->Padding(need.alignment) + need.size) {
        for (Block* gain : gains) Transfer(idle_, gain, lane);
        return;
      }
    }
  }
}

void Heap::CountObtained(std::size_t bytes, std::size_t footprint) {
  obtained_ += bytes;
  held_ += footprint;
  peak_held_ = std::max(peak_held_, held_);
}

void Heap::CountReturned(std::size_t bytes, std::size_t footprint) {
  obtained_ -= bytes;
  held_ -= footprint;
}

void Heap::Clear() {
  arena_.ForEachBlock([&](const Block& block) { forgotten_ += block.live(); });
  ForEachLane([](Lane& lane) {
    lane.cache.Clear();
    lane.spans.Clear();
  });
  pending_.clear();
  table_.Clear();
  arena_.Clear();
  in_use_ = cached_ = obtained_ = held_ = 0;
}

}  // namespace cucache::detail
