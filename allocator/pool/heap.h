// A pool's structures and accounts. Nothing here calls the driver.
#pragma once

#include <array>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/lock.h"
#include "core/arena.h"
#include "core/pointer_table.h"
#include "cucache/stats.h"
#include "pool/lane.h"

namespace cucache::detail {

// A freed block that no single lane may have yet.
struct Pending {
  Block* block;
  std::vector<Dependency> after;
};

struct HeapPolicy {
  bool splits = true;  // False for `direct`, whose blocks stay whole.
  double memory_factor = 0;
  double delete_factor = 0;
  // False with caching off. A block is then only as long as its first request,
  // whatever its rounded size, and so must serve no other.
  bool reuses = true;
  // A wholly free segment is not cut for a request that would leave more than
  // this of it. The supplier exchanges it for a closer fit.
  std::size_t most_left_over = SIZE_MAX;
};

// Every member but lock() needs the lock held.
class Heap {
 public:
  explicit Heap(const HeapPolicy& policy) : policy_(policy) {}

  Lock& lock() const { return lock_; }

  // ---- The hit, and its Free. ----

  Block* TakeCached(Lane& lane, std::size_t size, std::size_t alignment) {
    Block* block = lane.cache.FindNewest(size, alignment);
    return block != nullptr ? TakeFound(lane, block, size) : nullptr;
  }

  // Hands over a block from TakeCached, Take or Admit.
  void* Lend(Block* block, std::size_t used, std::uint32_t tag) {
    block->state = Block::kLive;
    block->used = used;
    block->tag = tag;
    in_use_ += used;
    if (in_use_ > peak_in_use_) peak_in_use_ = in_use_;
    if (block->address == 0) __builtin_unreachable();
    return reinterpret_cast<void*>(block->address);
  }

  // The live or cached block at `address`, or null.
  Block* Find(Address address) const { return table_.Find(address); }

  // Takes a live block back, for Cache or Withdraw.
  void Reclaim(Block* block) {
    in_use_ -= block->used;
    ++frees_;
  }

  // The cache is bounded at the next miss, not here. So Free takes constant
  // time, and a hot block hits however large it is.
  void Cache(Lane& lane, Block* block) {
    lane.cache.Put(block, frees_);
    cached_ += block->size;
    if (cached_ > peak_cached_) peak_cached_ = cached_;
  }

  // ---- The miss. ----

  // From what `lane` may use with no CUDA call: its own memory, then idle
  // memory. Null if none of that is seen to fit.
  Block* Take(Lane& lane, std::size_t size, std::size_t alignment);

  // The same, for the fast paths to inline.
  Block* TakeInline(Lane& lane, std::size_t size, std::size_t alignment) {
    if (policy_.splits) [[likely]] {
      if (Block* block = lane.cache.FindExact(size, alignment)) {
        return TakeFound(lane, block, size);
      }
      const std::size_t budget = peak_in_use_ / kCacheShare;
      if (lane.cache.bytes() > budget) BoundCache(lane, budget);
      if (Block* span = lane.spans.FindQuickly(size, alignment);
          span != nullptr && !Oversized(span, size, alignment)) {
        return Admit(arena_.Cut(lane.spans, span, size, alignment), size);
      }
    }
    return TakeElsewhere(lane, size, alignment);
  }

  // Whether `span`, which fits `size`, is a segment that should not be cut. A
  // new one may need room to be aligned, and must still be the smaller.
  bool Oversized(const Block* span, std::size_t size,
                 std::size_t alignment) const {
    const std::size_t left_over = span->size - size;
    return left_over > policy_.most_left_over && left_over > alignment &&
           Arena::IsWholeRegion(span);
  }
  // A span of `lane` that can serve the request, in the request's zone or with
  // `any_zone` in either, oversized or not. Misses none.
  Block* FindSpan(Lane& lane, const Need& need, bool any_zone) const;
  // Claims the request's part of such a span.
  Block* Claim(Lane& lane, Block* span, const Need& need);
  // Enters a claimed block in the table, as a miss of `used` bytes.
  Block* Admit(Block* block, std::size_t used) {
    block->bin = static_cast<std::uint16_t>(BinOf(block->size));
    table_.Insert(block);
    ++misses_[BucketOf(BinOf(used))];
    return block;
  }
  void Withdraw(Block* block) {
    table_.Remove(block);
    block->state = Block::kClaimed;
  }

  // ---- From caches to the arena. ----

  void MergeCache(Lane& lane);
  void MergeCaches();
  // Evicts `bytes` or more from all lanes' caches, by size x age.
  void Evict(std::size_t bytes);
  // For `direct`: moves a block that suits the request from each lane's cache
  // to its spans, where other lanes look.
  void Offer(const Need& need);

  // ---- Lanes, and memory between them. ----

  Lane& idle() { return idle_; }
  Lane& LaneOf(const Actor& actor);
  Lane* FindLane(std::uint64_t id);
  // By CUDA's id for a raw stream. It may be dropped once the lock is released.
  Lane* FindRawLane(std::uint64_t stream_id) {
    const auto found = raw_lanes_.find(stream_id);
    return found == raw_lanes_.end() ? nullptr : found->second;
  }
  // Whether a single actor has ever used the pool.
  bool solo() const { return lanes_made_ <= 1; }
  std::size_t lane_count() const { return lanes_.size(); }
  // The idle lane comes first.
  template <typename Visit>
  void ForEachLane(Visit visit) {
    visit(idle_);
    for (auto& [id, lane] : lanes_) visit(*lane);
  }

  // What Sweep has finished with. Destroying it may call the driver.
  struct Litter {
    std::vector<std::unique_ptr<Lane>> lanes;
    std::list<Pending> pending;
  };
  // Makes idle every span and pending block whose work is known to have
  // finished. Gives exited threads' memory to `defaults`' lane, and drops the
  // lanes that are no longer needed. `keep` is never dropped, and its spans are
  // taken only with `from_keep`.
  Litter Sweep(Timeline& defaults, const Lane* keep, bool from_keep);
  // Gives `lane` idle spans that, joined to its own, would serve the request.
  void Absorb(Lane& lane, const Need& need);

  std::list<Pending>& pending() { return pending_; }
  Arena& arena() { return arena_; }
  const Arena& arena() const { return arena_; }

  // ---- Accounts. ----

  HeapPolicy& policy() { return policy_; }
  std::size_t in_use() const { return in_use_; }
  std::size_t peak_in_use() const { return peak_in_use_; }
  std::uint64_t frees() const { return frees_; }
  // Bytes from the driver: as asked for, and with its rounding.
  std::size_t obtained() const { return obtained_; }
  std::size_t held() const { return held_; }
  std::size_t peak_held() const { return peak_held_; }
  void CountObtained(std::size_t bytes, std::size_t footprint);
  void CountReturned(std::size_t bytes, std::size_t footprint);
  // The largest whole block that may serve `size` where blocks are not split.
  std::size_t LargestFor(std::size_t size) const;

  // Forgets all memory. Lanes stay, since threads and Streams point to them.
  void Clear();

  // In heap_report.cc. `parked` is the bytes of claimed blocks kept elsewhere.
  void FillStats(CuAllocatorStats* stats) const;
  void SelfCheck(std::size_t parked) const;

 private:
  // A cache that keeps everything scatters long-lived blocks through the arena.
  // At a miss, a lane's cache is cut to this fraction of the peak in use.
  static constexpr std::size_t kCacheShare = 64;

  // A hit of `size` bytes on `block`, which is in `lane`'s cache.
  Block* TakeFound(Lane& lane, Block* block, std::size_t size) {
    cached_ -= block->size;
    ++hits_[BucketOf(BinOf(size))];
    lane.cache.RemoveLazily(block);
    return block;
  }
  Block* TakeElsewhere(Lane& lane, std::size_t size, std::size_t alignment);
  void BoundCache(Lane& lane, std::size_t budget);
  void EvictRound(Lane& lane, std::size_t bytes);
  // `block` has just left `lane`'s cache.
  void Evicted(Lane& lane, Block* block);
  void Transfer(Lane& from, Block* span, Lane& to);

  mutable Lock lock_;
  std::size_t in_use_ = 0;
  std::size_t peak_in_use_ = 0;
  std::uint64_t frees_ = 0;  // Also the clock by which cached blocks age.
  std::size_t cached_ = 0;
  std::size_t peak_cached_ = 0;
  PointerTable table_;
  Arena arena_;
  HeapPolicy policy_;
  std::array<std::uint64_t, kBuckets> hits_{};
  std::array<std::uint64_t, kBuckets> misses_{};
  std::array<std::uint64_t, kBuckets> evictions_{};
  std::uint64_t forgotten_ = 0;  // Live blocks that Clear dropped.
  std::size_t obtained_ = 0;
  std::size_t held_ = 0;
  std::size_t peak_held_ = 0;

  double last_bar_ = 0x1p62;    // The score at which eviction last stopped.
  std::list<Pending> pending_;  // Oldest first.
  std::unordered_map<std::uint64_t, std::unique_ptr<Lane>> lanes_;
  std::unordered_map<std::uint64_t, Lane*> raw_lanes_;  // Some of lanes_.
  std::size_t lanes_made_ = 0;
  Lane idle_{Actor()};
};

}  // namespace cucache::detail
