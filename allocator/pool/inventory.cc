#include "pool/inventory.h"

#include <limits>

#include "cucache/driver.h"
#include "policy/growth.h"
#include "policy/sharing.h"

namespace cucache::detail {

[[gnu::always_inline]] inline auto Inventory::Evictor(Lane& lane) {
  return [this, &spans = *lane.spans,
          stamp = lane.Expect(lane.now())](Block* block) {
    cached_ -= block->size;
    ++evictions_[BucketOf(block->bin)];
    table_.Remove(block);
    arena_.Merge(spans, block, stamp);
  };
}

[[gnu::noinline]] void Inventory::Retune() {
  constexpr std::size_t kLittleShare = 1024;
  retune_at_ = accounts_.peak + accounts_.peak / kLittleShare;
  cache_budget_ = CacheBudget(policy_, accounts_);
  held_back_budget_ = HeldBackBudget(accounts_);
  small_limit_ = SmallLimit(policy_, accounts_);
  crowding_ = CrowdingOf(policy_, accounts_);
}

[[gnu::noinline, gnu::flatten]] void Inventory::BoundCache(Lane& lane) {
  // A dip fills the cache, so this is where growth hears of it most cheaply.
  if (accounts_.in_use < dip_) accounts_.before_climb = accounts_.held;
  const auto evict = Evictor(lane);
  if (EvictBulky(lane.cache, cache_budget_, evict)) return;
  last_bar_ = EvictRound(policy_, accounts_.peak, cache_budget_, lane.cache,
                         frees_, last_bar_, evict);
}

[[gnu::noinline, gnu::flatten]] void Inventory::MergeCache(Lane& lane) {
  if (lane.cache.empty()) return;
  const auto evict = Evictor(lane);
  lane.cache.ForEachBin([&](unsigned bin) {
    lane.cache.ForEachIn(bin, [&](Block* block) {
      lane.cache.Remove(block);
      evict(block);
    });
  });
}

[[gnu::noinline, gnu::flatten]] Block* Inventory::CutIdle(
    Lane& lane, Block* span, std::size_t size, std::size_t alignment) {
  return arena_.Cut(*lane.spans, span, OffsetInIdle(*span, size, alignment),
                    size);
}

Block* Inventory::FindWhole(const Lane& lane, std::size_t size,
                            std::size_t alignment) const {
  return lane.cache.FindNear(size, LargestWhole(accounts_, size), alignment,
                             tuning::kNearDepth);
}

[[gnu::noinline]] Block* Inventory::TakeWhole(Lane& lane, std::size_t size,
                                              std::size_t alignment) {
  Block* block = FindWhole(lane, size, alignment);
  return block != nullptr ? TakeCached(lane, block, size) : nullptr;
}

[[gnu::noinline]] Block* Inventory::MergeAndCut(Lane& lane, std::size_t size,
                                                std::size_t alignment) {
  if (lane.cache.empty()) return nullptr;
  MergeCache(lane);
  return CutQuickly(lane, size, alignment);
}

void Inventory::MergeNearest(Lane& lane, std::size_t size,
                             std::size_t alignment) {
  if (Block* block = FindWhole(lane, size, alignment)) {
    lane.cache.Remove(block);
    Evictor(lane)(block);
  }
}

void Inventory::Evict(Lanes& lanes, std::size_t bytes) {
  const std::size_t keep = KeptByRound(policy_, accounts_.peak, cached_, bytes);
  // Each block costs a driver call, so none goes before its exact turn.
  for (double bar = std::numeric_limits<double>::max(); cached_ > keep;) {
    double best = 0;
    lanes.ForEach([&](Lane& lane) {
      if (lane.cache.empty()) return;
      best = std::max(best, EvictFrom(lane.cache, frees_, bar, Evictor(lane)));
    });
    bar = best;
  }
}

void Inventory::FallBackToSegments() {
  policy_.source = Source::kSegments;
  policy_.stitches = false;
  Retune();
}

void Inventory::CountObtained(const Block& fresh) {
  accounts_.obtained += fresh.size;
  accounts_.by_zone[fresh.zone] += fresh.size;
  accounts_.held += DriverFootprint(fresh.size);
  peak_held_ = std::max(peak_held_, accounts_.held);
  dip_ = DipBelow(accounts_);
}

void Inventory::CountReturned(const Block& block) {
  accounts_.obtained -= block.size;
  accounts_.by_zone[block.zone] -= block.size;
  accounts_.held -= DriverFootprint(block.size);
}

void Inventory::ForgetPeak() {
  accounts_.peak = 0;
  accounts_.budget.ForgetHistory();
  RaisePeaks();
  Retune();
}

void Inventory::ResetPeakStats() {
  reported_peak_ = 0;
  RaisePeaks();
  peak_cached_ = cached_;
  peak_held_ = accounts_.held;
}

void Inventory::Clear() {
  CuAllocatorStats stats;
  FillStats(&stats);
  forgotten_ += stats.live_blocks;
  table_.Clear();
  arena_.Clear();
  accounts_.in_use = accounts_.obtained = accounts_.held = cached_ = 0;
  accounts_.by_zone = {};
  ForgetPeak();
}

void Inventory::FillStats(CuAllocatorStats* stats) const {
  stats->memory_factor = accounts_.budget.factor();
  const std::size_t limit = accounts_.budget.limit();
  stats->limit = limit == kUnlimited ? 0 : limit;
  stats->in_use_bytes = accounts_.in_use;
  stats->peak_in_use_bytes = reported_peak_;
  stats->cached_bytes = cached_;
  stats->peak_cached_bytes = peak_cached_;
  stats->held_bytes = accounts_.held;
  stats->peak_held_bytes = peak_held_;
  for (unsigned bucket = 0; bucket < kBuckets; ++bucket) {
    const BucketStats counts{kMinAlignment << bucket, hits_[bucket],
                             misses_[bucket], evictions_[bucket]};
    if (counts.hits + counts.misses + counts.evictions == 0) continue;
    stats->buckets.push_back(counts);
    stats->hits += counts.hits;
    stats->misses += counts.misses;
    stats->evictions += counts.evictions;
  }
  stats->malloc_calls = stats->hits + stats->misses;
  stats->free_calls = frees_;
  stats->live_blocks = stats->malloc_calls - frees_ - forgotten_;
  stats->bookkeeping_bytes += arena_.host_bytes() + table_.host_bytes();
}

void Inventory::SelfCheck(const Listed& listed) const {
  arena_.SelfCheck();
  table_.SelfCheck();
  std::array<std::size_t, Block::kHole + 1> counts{};
  std::array<std::size_t, Block::kHole + 1> bytes{};
  std::size_t in_use = 0;
  std::size_t backed = 0;
  arena_.ForEachBlock([&](const Block& block) {
    ++counts.at(block.state);
    bytes.at(block.state) += block.size;
    if (block.live()) in_use += block.used;
    if (block.state != Block::kHole) backed += block.size;
    Require(!block.live() || block.used <= block.size,
            "a live block covers its request");
    Require(block.address % kMinAlignment == 0, "blocks are aligned");
  });
  for (const Block& block : listed.stitched) in_use += block.used;
  CuAllocatorStats stats;
  FillStats(&stats);
  const std::size_t live =
      counts[Block::kLive] + counts[Block::kWatched] + listed.stitched.size();
  Require(live == stats.live_blocks, "calls and live blocks agree");
  Require(live + counts[Block::kCached] + counts[Block::kHeldBack] ==
              table_.count(),
          "live, cached and held-back blocks are in the table");
  Require(counts[Block::kCached] + counts[Block::kFree] == listed.blocks,
          "cached blocks and free spans are listed");
  Require(
      bytes[Block::kClaimed] + bytes[Block::kHeldBack] == listed.waiting_bytes,
      "no claimed block is lost");
  Require(in_use == accounts_.in_use && in_use <= accounts_.peak,
          "bytes in use add up");
  Require(listed.cached_bytes == cached_, "bytes cached add up");
  Require(backed == accounts_.obtained && accounts_.held <= peak_held_,
          "bytes held add up");
  Require(accounts_.held <= accounts_.budget.most_held(),
          "the limit is not passed");
}

}  // namespace cucache::detail
