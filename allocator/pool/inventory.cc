#include "pool/inventory.h"

#include <limits>

#include "cucache/driver.h"

namespace cucache::detail {

[[gnu::always_inline]] inline auto Inventory::Evictor(Lane& lane) {
  return [this, &lane, stamp = lane.now()](Block* block) {
    cached_ -= block->size;
    ++evictions_[BucketOf(block->bin)];
    table_.Remove(block);
    arena_.Merge(lane.spans, block, stamp);
  };
}

[[gnu::noinline, gnu::flatten]] void Inventory::BoundCache(Lane& lane) {
  // A dip fills the cache, so this is where growth hears of it most cheaply.
  if (accounts_.in_use < dip_) accounts_.before_climb = accounts_.held;
  const auto evict = Evictor(lane);
  if (EvictBulky(lane.cache, cache_budget_, evict)) return;
  last_bar_ =
      EvictRound(policy_, accounts_.peak, lane.cache, frees_, last_bar_, evict);
}

[[gnu::noinline, gnu::flatten]] void Inventory::MergeCache(Lane& lane) {
  const auto evict = Evictor(lane);
  lane.cache.ForEachBin([&](unsigned bin) {
    lane.cache.ForEachIn(bin, [&](Block* block) {
      lane.cache.Remove(block);
      evict(block);
    });
  });
}

[[gnu::noinline]] Block* Inventory::TakeWhole(Lane& lane, std::size_t size,
                                              std::size_t alignment) {
  Block* block = ChooseNear(accounts_, lane.cache, size, alignment);
  return block != nullptr ? TakeCached(lane, block, size) : nullptr;
}

[[gnu::noinline]] Block* Inventory::MergeAndCut(Lane& lane, std::size_t size,
                                                std::size_t alignment) {
  if (lane.cache.empty()) return nullptr;
  MergeCache(lane);
  return CutQuickly(lane, size, alignment);
}

void Inventory::Expose(Lane& lane, std::size_t size, std::size_t alignment) {
  if (lane.cache.empty()) return;
  if (policy_.splits) return MergeCache(lane);
  if (Block* block = ChooseNear(accounts_, lane.cache, size, alignment)) {
    lane.cache.Remove(block);
    Evictor(lane)(block);
  }
}

void Inventory::Evict(const std::vector<Lane*>& lanes, std::size_t bytes) {
  const std::size_t keep = KeptByRound(policy_, accounts_.peak, cached_, bytes);
  // Each block costs a driver call, so none goes before its exact turn.
  for (double bar = std::numeric_limits<double>::max(); cached_ > keep;) {
    double best = 0;
    for (Lane* lane : lanes) {
      best =
          std::max(best, EvictFrom(lane->cache, frees_, bar, Evictor(*lane)));
    }
    bar = best;
  }
}

Block* Inventory::Claim(Lane& lane, Block* span, std::size_t size,
                        std::size_t alignment) {
  const std::size_t padding = span->Padding(alignment);
  return arena_.Cut(lane.spans, span, padding,
                    policy_.splits ? size : span->size - padding);
}

void Inventory::CountObtained(const Block& fresh) {
  accounts_.obtained += fresh.size;
  accounts_.by_zone[fresh.zone] += fresh.size;
  accounts_.held += DriverFootprint(fresh.size);
  accounts_.peak_held = std::max(accounts_.peak_held, accounts_.held);
  accounts_.returned = Minus(accounts_.returned, fresh.size);
  dip_ = DipBelow(accounts_);
}

void Inventory::CountReturned(const Block& block) {
  accounts_.obtained -= block.size;
  accounts_.by_zone[block.zone] -= block.size;
  accounts_.held -= DriverFootprint(block.size);
  accounts_.returned += block.size;
}

void Inventory::ForgetPeak() {
  accounts_.peak = accounts_.returned = 0;
  accounts_.defers = false;
  RaisePeaks();
}

void Inventory::ResetPeakStats() {
  reported_peak_ = 0;
  RaisePeaks();
  peak_cached_ = cached_;
  accounts_.peak_held = accounts_.held;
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
  stats->memory_factor = accounts_.factor;
  stats->limit = accounts_.limit == kUnlimited ? 0 : accounts_.limit;
  stats->in_use_bytes = accounts_.in_use;
  stats->peak_in_use_bytes = reported_peak_;
  stats->cached_bytes = cached_;
  stats->peak_cached_bytes = peak_cached_;
  stats->held_bytes = accounts_.held;
  stats->peak_held_bytes = accounts_.peak_held;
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

void Inventory::SelfCheck(std::size_t listed, std::size_t cached,
                          std::size_t claimed,
                          const std::vector<Block>& stitched) const {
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
  for (const Block& block : stitched) in_use += block.used;
  CuAllocatorStats stats;
  FillStats(&stats);
  const std::size_t live =
      counts[Block::kLive] + counts[Block::kWatched] + stitched.size();
  Require(live == stats.live_blocks, "calls and live blocks agree");
  Require(live + counts[Block::kCached] == table_.count(),
          "live and cached blocks are in the table");
  Require(counts[Block::kCached] + counts[Block::kFree] == listed,
          "cached blocks and free spans are listed");
  Require(bytes[Block::kClaimed] == claimed, "no claimed block is lost");
  Require(in_use == accounts_.in_use && in_use <= accounts_.peak,
          "bytes in use add up");
  Require(cached == cached_, "bytes cached add up");
  Require(backed == accounts_.obtained && accounts_.held <= accounts_.peak_held,
          "bytes held add up");
}

}  // namespace cucache::detail
