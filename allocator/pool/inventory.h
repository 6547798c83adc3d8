// A pool's blocks and its accounts: the steps by which a block goes from a free
// span to the user, to a cache and back. It knows lanes, but nothing of the
// order between them.
#pragma once

#include "core/arena.h"
#include "core/pointer_table.h"
#include "cucache/stats.h"
#include "policy/eviction.h"
#include "policy/placement.h"
#include "pool/lanes.h"

namespace cucache::detail {

class Inventory {
 public:
  Inventory(const Policy& policy, const Budget& budget)
      : accounts_{budget}, policy_(policy) {
    Retune();
  }

  // ---- To the user: one of the first three, then Lend. ----

  // The hit.
  Block* TakeNewest(Lane& lane, std::size_t size, std::size_t alignment) {
    Block* block = lane.cache.FindNewest(size, alignment);
    return block != nullptr ? TakeCached(lane, block, size) : nullptr;
  }

  // The miss. Null if nothing in the lane is seen to fit.
  [[gnu::always_inline]] Block* Take(Lane& lane, std::size_t size,
                                     std::size_t alignment) {
    if (policy_.source == Source::kDirect) [[unlikely]] {
      return TakeWhole(lane, size, alignment);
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

  // The block at `pointer` if it is in the table, or null.
  Block* Find(const void* pointer) const {
    return table_.Find(AddressOf(pointer));
  }
  void Reclaim(Block* block) {
    accounts_.in_use -= block->used;
    ++frees_;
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

  // ---- To spans. ----

  // A block that is in no list, and whose work is over at `stamp`.
  Block* Merge(Lane& lane, Block* block, std::uint64_t stamp) {
    return arena_.Merge(*lane.spans, block, lane.Expect(stamp));
  }
  void MergeCache(Lane& lane);
  // Only the cached block that could serve this request whole, if there is one.
  void MergeNearest(Lane& lane, std::size_t size, std::size_t alignment);
  // Evicts `bytes` or more from these lanes, in exact order of size x age.
  void Evict(Lanes& lanes, std::size_t bytes);

  // Claims a request's part of a span that suits it.
  Block* Claim(Lane& lane, Block* span, const Want& want) {
    return Cut(lane, span, want.BytesOf(*span), want.alignment);
  }

  // ---- Accounts. ----

  Arena& arena() { return arena_; }
  const Arena& arena() const { return arena_; }
  const Accounts& accounts() const { return accounts_; }
  const Policy& policy() const { return policy_; }
  std::size_t cached() const { return cached_; }
  std::size_t cache_budget() const { return cache_budget_; }
  std::size_t held_back_budget() const { return held_back_budget_; }
  // The zone of a request, as the miss sees it.
  Zone ZoneOf(std::size_t size) const {
    return size > small_limit_ ? kLargeZone : kSmallZone;
  }
  // Of Malloc and Free; those that live blocks have had are not counted.
  std::uint64_t calls() const { return 2 * frees_; }

  // Runs `change` on the budget, and returns what it does.
  template <typename Change>
  auto Rebudget(Change change) {
    struct Then {
      Inventory& inventory;
      ~Then() { inventory.Retune(); }
    } then{*this};
    return change(accounts_.budget);
  }
  void FallBackToSegments();
  void CountObtained(const Block& fresh);
  void CountReturned(const Block& block);
  // Growth goes by what is in use now, as if there had been no earlier peak.
  void ForgetPeak();
  void ResetPeakStats();
  // Forgets all memory, live blocks included.
  void Clear();

  void FillStats(CuAllocatorStats* stats) const;
  // What the rest of the heap says that it has.
  struct Listed {
    std::size_t blocks = 0;         // In the lanes' lists.
    std::size_t cached_bytes = 0;   // Of those.
    std::size_t waiting_bytes = 0;  // Freed or stitched, and in no lane.
    std::vector<Block> stitched;    // Live, and in no region.
  };
  void SelfCheck(const Listed& listed) const;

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

  [[gnu::always_inline]] Block* Cut(Lane& lane, Block* span, std::size_t size,
                                    std::size_t alignment) {
    if (lane.key == kIdleKey) return CutIdle(lane, span, size, alignment);
    return arena_.Cut(*lane.spans, span, span->Offset(size, alignment), size);
  }
  Block* CutIdle(Lane& lane, Block* span, std::size_t size,
                 std::size_t alignment);

  [[gnu::always_inline]] Block* CutQuickly(Lane& lane, std::size_t size,
                                           std::size_t alignment) {
    const FreeSpans& spans = *lane.spans;
    const Zone zone = ZoneOf(size);
    const std::size_t largest = crowding_.LargestSegment(size);
    Block* span =
        ChooseSpan<tuning::kFitDepth>(spans, zone, size, alignment, largest);
    if (span == nullptr || crowding_.TooLargeToCut(*span, size, alignment)) {
      return nullptr;
    }
    Block* block = Cut(lane, span, size, alignment);
    block->owner = lane.key;
    return Admit(block, BinOf(size), BinOf(size));
  }

  void RaisePeaks() {
    lower_peak_ = accounts_.in_use;
    reported_peak_ = std::max(reported_peak_, lower_peak_);
    accounts_.peak = std::max(accounts_.peak, lower_peak_);
    if (accounts_.peak > retune_at_) Retune();
  }
  // Works out what the miss needs of the policies. That is done again when the
  // peak has risen by a little.
  void Retune();

  Block* FindWhole(const Lane& lane, std::size_t size,
                   std::size_t alignment) const;
  Block* TakeWhole(Lane& lane, std::size_t size, std::size_t alignment);
  Block* MergeAndCut(Lane& lane, std::size_t size, std::size_t alignment);
  void BoundCache(Lane& lane);
  // What to do with each block that leaves the lane's cache.
  auto Evictor(Lane& lane);

  Accounts accounts_;
  std::size_t lower_peak_ = 0;  // Of the reported one and growth's.
  std::uint64_t frees_ = 0;     // Also the clock by which cached blocks age.
  std::size_t cached_ = 0;
  std::size_t peak_cached_ = 0;
  std::size_t retune_at_ = 0;
  std::size_t cache_budget_ = 0;
  std::size_t held_back_budget_ = 0;
  std::size_t small_limit_ = 0;
  Crowding crowding_;
  std::size_t dip_ = 0;  // DipBelow, as of the last growth.
  PointerTable table_;
  Arena arena_;
  Policy policy_;
  std::array<std::uint64_t, kBuckets> hits_{};
  std::array<std::uint64_t, kBuckets> misses_{};
  std::array<std::uint64_t, kBuckets> evictions_{};
  std::size_t reported_peak_ = 0;
  std::size_t peak_held_ = 0;
  std::uint64_t forgotten_ = 0;  // Live blocks that Clear dropped.
  double last_bar_ = 0x1p62;     // The score at which eviction last stopped.
};

}  // namespace cucache::detail
