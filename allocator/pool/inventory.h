// A pool's blocks and its accounts: the steps by which a block goes from a free
// span to the user, to a cache and back. It knows lanes, but nothing of the
// order between them. Its heap's lock guards it.
#pragma once

#include "core/arena.h"
#include "core/pointer_table.h"
#include "cucache/stats.h"
#include "policy/eviction.h"
#include "policy/growth.h"
#include "policy/placement.h"
#include "pool/lanes.h"

namespace cucache::detail {

class Inventory {
 public:
  Inventory(const Policy& policy, const Accounts& accounts)
      : accounts_(accounts), policy_(policy) {}

  // ---- To the user: one of the first three, then Lend. ----

  // The hit.
  Block* TakeNewest(Lane& lane, std::size_t size, std::size_t alignment) {
    Block* block = lane.cache.FindNewest(size, alignment);
    return block != nullptr ? TakeCached(lane, block, size) : nullptr;
  }

  // The miss. Null if nothing in the lane is seen to fit, and then its cache
  // has been merged with its spans.
  [[gnu::always_inline]] Block* Take(Lane& lane, std::size_t size,
                                     std::size_t alignment) {
    if (!policy_.splits) [[unlikely]] {
      return TakeWhole(lane, size, alignment);
    }
    if (Block* block = ChooseExact(lane.cache, size, alignment)) {
      return TakeCached(lane, block, size);
    }
    if (lane.cache.bytes() > cache_budget_) BoundCache(lane);
    Block* block = CutQuickly(lane, size, alignment);
    return block != nullptr ? block : MergeAndCut(lane, size, alignment);
  }

  // Enters a claimed block in the table, as a miss of `used` bytes.
  Block* Admit(Block* block, std::size_t used) {
    return Admit(block, BinOf(block->size), BinOf(used));
  }

  void* Lend(Block* block, std::size_t used, std::uint32_t tag) {
    block->state = Block::kLive;
    block->used = used;
    block->tag = tag;
    accounts_.in_use += used;
    if (accounts_.in_use > lower_peak_) [[unlikely]] {
      RaisePeaks();
    }
    if (block->address == 0) __builtin_unreachable();
    return PointerTo(block->address);
  }

  // ---- From the user: Reclaim, then one of the next two. ----

  // The live or cached block at `pointer`, or null.
  Block* Find(const void* pointer) const {
    return table_.Find(AddressOf(pointer));
  }
  void Reclaim(Block* block) {
    accounts_.in_use -= block->used;
    ++frees_;
  }
  // Once a pool has views, its caches are merged whenever nothing is live. A
  // program that starts again then places its blocks as it did the last time,
  // and finds its views ready.
  void MergeWhenEmpty() { merge_at_ = 0; }
  bool IsLastToMerge(const Block& block) const {
    return accounts_.in_use - block.used == merge_at_;
  }
  // The block's owner must be the lane's.
  void Cache(Lane& lane, Block* block) {
    lane.cache.Put(block, frees_);
    cached_ += block->size;
    if (cached_ > peak_cached_) peak_cached_ = cached_;
  }
  // Leaves it claimed.
  Block* Withdraw(Block* block) {
    table_.Remove(block);
    block->state = Block::kClaimed;
    return block;
  }

  // ---- From caches to spans. ----

  void MergeCache(Lane& lane);
  // Puts the lane's memory where the slow path looks for it: the whole cache,
  // or where blocks are not split, one that suits a request of `size`.
  void Expose(Lane& lane, std::size_t size, std::size_t alignment);
  // Evicts `bytes` or more from these lanes, in exact order of size x age.
  void Evict(const std::vector<Lane*>& lanes, std::size_t bytes);

  // Claims a request's part of a span that suits it.
  Block* Claim(Lane& lane, Block* span, std::size_t size,
               std::size_t alignment);

  // ---- Accounts. ----

  Arena& arena() { return arena_; }
  const Arena& arena() const { return arena_; }
  Accounts& accounts() { return accounts_; }
  const Accounts& accounts() const { return accounts_; }
  std::size_t cached() const { return cached_; }
  // Of Malloc and Free; those that live blocks have had are not counted.
  std::uint64_t calls() const { return 2 * frees_; }

  void CountObtained(const Block& fresh);
  void CountReturned(const Block& block);
  // Growth goes by what is in use now, as if there had been no earlier peak.
  void ForgetPeak();
  void ResetPeakStats();
  // Forgets all memory, live blocks included.
  void Clear();

  void FillStats(CuAllocatorStats* stats) const;
  // The lanes list `listed` blocks, of which `cached` bytes are in caches, and
  // `claimed` bytes wait elsewhere. The live blocks of `stitched` are in no
  // region.
  void SelfCheck(std::size_t listed, std::size_t cached, std::size_t claimed,
                 const std::vector<Block>& stitched) const;

 private:
  Block* Admit(Block* block, unsigned bin, unsigned bin_of_request) {
    block->bin = static_cast<std::uint16_t>(bin);
    table_.Insert(block);
    ++misses_[BucketOf(bin_of_request)];
    return block;
  }

  Block* TakeCached(Lane& lane, Block* block, std::size_t size) {
    cached_ -= block->size;
    ++hits_[BucketOf(BinOf(size))];
    lane.cache.RemoveLazily(block);
    return block;
  }

  [[gnu::always_inline]] Block* CutQuickly(Lane& lane, std::size_t size,
                                           std::size_t alignment) {
    // Views are dear, so where they make up for a poor fit it pays to look
    // harder.
    Block* span =
        policy_.stitches
            ? ChooseSpan<tuning::kFitDepth>(lane.spans, kLargeZone, size,
                                            alignment)
            : ChooseSpan<1>(lane.spans, policy_.ZoneOf(size), size, alignment);
    if (span == nullptr ||
        TooLargeToCut(policy_, accounts_, *span, size, alignment)) {
      return nullptr;
    }
    return Admit(arena_.Cut(lane.spans, span, span->Padding(alignment), size),
                 BinOf(size), BinOf(size));
  }

  void RaisePeaks() {
    lower_peak_ = accounts_.in_use;
    accounts_.peak = std::max(accounts_.peak, lower_peak_);
    reported_peak_ = std::max(reported_peak_, lower_peak_);
    cache_budget_ = CacheBudget(policy_, accounts_.peak);
  }

  Block* TakeWhole(Lane& lane, std::size_t size, std::size_t alignment);
  Block* MergeAndCut(Lane& lane, std::size_t size, std::size_t alignment);
  void BoundCache(Lane& lane);
  // What to do with each block that leaves the lane's cache.
  auto Evictor(Lane& lane);

  Accounts accounts_;
  std::size_t lower_peak_ = 0;  // Of the reported one and growth's.
  std::uint64_t frees_ = 0;     // Also the clock by which cached blocks age.
  std::size_t merge_at_ = SIZE_MAX;  // Bytes in use.
  std::size_t cached_ = 0;
  std::size_t peak_cached_ = 0;
  std::size_t cache_budget_ = 0;
  std::size_t dip_ = 0;  // DipBelow, as of the last growth.
  PointerTable table_;
  Arena arena_;
  const Policy policy_;
  std::array<std::uint64_t, kBuckets> hits_{};
  std::array<std::uint64_t, kBuckets> misses_{};
  std::array<std::uint64_t, kBuckets> evictions_{};
  std::size_t reported_peak_ = 0;
  std::uint64_t forgotten_ = 0;  // Live blocks that Clear dropped.
  double last_bar_ = 0x1p62;     // The score at which eviction last stopped.
};

}  // namespace cucache::detail
