// A heap's statistics and self-check.
#include <algorithm>

#include "pool/heap.h"

namespace cucache::detail {

void Heap::FillStats(CuAllocatorStats* stats) const {
  stats->memory_factor = policy_.memory_factor;
  stats->in_use_bytes = in_use_;
  stats->peak_in_use_bytes = peak_in_use_;
  stats->cached_bytes = cached_;
  stats->peak_cached_bytes = peak_cached_;
  stats->held_bytes = held_;
  stats->peak_held_bytes = peak_held_;

  const auto add = [&](const Lane& lane) {
    stats->free_bytes += lane.spans.bytes();
    stats->largest_free_bytes =
        std::max({stats->largest_free_bytes, lane.cache.Largest(),
                  lane.spans.Largest()});
  };
  add(idle_);
  for (const auto& [id, lane] : lanes_) add(*lane);
  for (const Pending& entry : pending_) {
    stats->pending_bytes += entry.block->size;
  }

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
  stats->streams = lanes_.size();
  stats->bookkeeping_bytes = sizeof(*this) + arena_.host_bytes() +
                             table_.host_bytes() + lanes_.size() * sizeof(Lane);
}

void Heap::SelfCheck(std::size_t parked) const {
  arena_.SelfCheck();
  table_.SelfCheck();

  std::size_t listed = 0;
  std::size_t cached = 0;
  const auto check = [&](const Lane& lane) {
    listed += lane.cache.SelfCheck(Block::kCached, lane.id());
    cached += lane.cache.bytes();
    listed += lane.spans.SelfCheck();
  };
  check(idle_);
  for (const auto& [id, lane] : lanes_) check(*lane);

  std::array<std::size_t, Block::kHole + 1> counts{};
  std::size_t in_use = 0;
  std::size_t claimed = 0;
  std::size_t backed = 0;
  arena_.ForEachBlock([&](const Block& block) {
    ++counts.at(block.state);
    if (block.live()) in_use += block.used;
    if (block.state == Block::kClaimed) claimed += block.size;
    if (block.state != Block::kHole) backed += block.size;
    Require(!block.live() || block.used <= block.size,
            "a live block covers its request");
    Require(block.address % kMinAlignment == 0, "blocks are aligned");
  });
  for (const Pending& entry : pending_) parked += entry.block->size;

  CuAllocatorStats stats;
  FillStats(&stats);
  const std::size_t live = counts[Block::kLive] + counts[Block::kNoted];
  Require(live == stats.live_blocks, "calls and live blocks agree");
  Require(live + counts[Block::kCached] == table_.count(),
          "live and cached blocks are in the table");
  Require(counts[Block::kCached] + counts[Block::kFree] == listed,
          "cached blocks and free spans are listed");
  Require(claimed == parked, "no claimed block is lost");
  Require(in_use == in_use_ && in_use_ <= peak_in_use_, "bytes in use add up");
  Require(cached == cached_, "bytes cached add up");
  Require(backed == obtained_ && held_ <= peak_held_, "bytes held add up");
}

}  // namespace cucache::detail
