// A pool's caches, spans and accounts, behind one lock that no other class
// takes. Nothing here calls the driver: the slow path claims memory with one
// call, talks to the driver with the lock free, and commits with another.
#pragma once

#include <atomic>
#include <list>
#include <optional>
#include <unordered_map>

#include "base/lock.h"
#include "core/chunks.h"
#include "order/this_thread.h"
#include "policy/sharing.h"
#include "pool/graph_pools.h"
#include "pool/inventory.h"
#include "pool/request.h"
#include "pool/usable_memory.h"
#include "pool/views.h"

namespace cucache::detail {

// Which of other streams' free memory a search is for.
enum class Breadth {
  kHandedOver,  // What was passed between streams, and so is no stream's.
  kEverything,
};

// The work that stands between a stream and the pool's other free memory.
struct Outstanding {
  Dependencies others;
  Dependencies own;      // What uses the stream's own free memory.
  Dependencies overdue;  // Among `others`, and worth a wait on the host.
  bool nothing = false;  // There is no such memory, nor any other lane.
};

// What a pool's unused memory could do for a request.
struct Unused {
  bool fits = false;           // The request could be cut from it.
  std::size_t releasable = 0;  // What could go back to the driver.
};

class Heap {
 public:
  Heap(const Policy& policy, const Accounts& accounts,
       const DeviceTimelines& timelines)
      : inventory_(policy, accounts), policy_(policy), timelines_(timelines) {}

  const Policy& policy() const { return policy_; }

  // ---- The hit, for a stream whose name has been published. ----

  // Each gives up at the first surprise, even a lock that is taken. They make
  // only tail calls, so the public functions need no stack frame.

  // Gives a block from memory at hand, or else what `otherwise` does. With
  // `kInlineMiss`, for callers that mostly miss, it is all one function.
  template <bool kInlineMiss, std::size_t kAlignment, typename Otherwise>
  [[gnu::always_inline]] void* TakeOr(StreamKey name, std::size_t size,
                                      Otherwise otherwise) {
    if (!lock_.try_lock()) [[unlikely]] {
      return otherwise();
    }
    Lane* lane = lanes_.Named(name);
    if (lane == nullptr) [[unlikely]] {
      lock_.unlock();
      return otherwise();
    }
    if (Block* block = inventory_.TakeNewest(*lane, size, kAlignment)) {
      void* pointer = inventory_.Lend(block, size, this_thread.tag);
      lock_.unlock();
      return pointer;
    }
    if constexpr (kInlineMiss) return Miss<kAlignment>(*lane, size, otherwise);
    return MissApart<kAlignment>(*lane, size, otherwise);
  }

  [[gnu::always_inline]] bool TryFree(StreamKey name, const void* pointer) {
    if (!lock_.try_lock()) return false;
    const Locked lock(lock_, std::adopt_lock);
    Lane* lane = lanes_.Named(name);
    if (lane == nullptr) return false;
    Block* block = inventory_.Find(pointer);
    if (block == nullptr || block->state != Block::kLive ||
        block->owner != lane->key() || inventory_.IsLastToMerge(*block))
        [[unlikely]] {
      return false;
    }
    inventory_.Reclaim(block);
    inventory_.Cache(*lane, block);
    return true;
  }

  // Sends every call to the slow functions, until they publish its name again.
  void CloseHits();

  // ---- The slow functions' calls: heap.cc. ----

  // From memory at hand; null if there is none.
  void* Take(const BlockRequest& request);
  // Hands over a block that the refill has claimed.
  void* Lend(Block* block, const BlockRequest& request);
  // The hit and the miss again, waiting for the lock.
  void* TakeByName(StreamKey name, std::size_t size, std::size_t alignment);
  // Frees a block that needs no word from CUDA and no look-up: the published
  // stream's own, or one that no stream but default ones can be using. False,
  // with nothing changed, for any other.
  bool FreeByName(StreamKey name, const void* pointer);
  // These three are false if `pointer` is not a live block.
  bool Inspect(const void* pointer, LiveBlock* found) const;
  bool AddUsers(const void* pointer, const BlockUsers& more);
  bool Free(const void* pointer, const Destination& destination);

  // See GraphPools.
  Dependencies WorkBefore(const GraphMemory& graph) const;
  void OpenGraph(const std::shared_ptr<GraphMemory>& graph);
  void CloseGraph(const GraphMemory& graph);
  // Lets go of the blocks whose graphs have all been released.
  void Unpark();

  // ---- Between streams, for Handoff: heap_streams.cc. ----

  // Whether this stream should look for finished work before it cuts a block:
  // much has been handed over, there are many lanes, or the arena is another's.
  bool MustCollect(StreamKey asker) const {
    const StreamKey exempt = exempt_.load(std::memory_order_relaxed);
    return exempt != kEveryone && exempt != asker;
  }
  Breadth BreadthDue(StreamKey asker) const;
  // Puts all lanes' memory where the searches below will see it. Returns
  // whether any was cached.
  bool Expose(const BlockRequest& request);
  void MergeCaches();
  // `size` is that of the request, if there is one.
  Outstanding FindOutstanding(Breadth breadth, StreamKey asker,
                              std::size_t size = 0);
  // Makes idle the memory whose work has finished, but for `asker`'s, and drops
  // the lanes that are left empty.
  void Sweep(Breadth breadth, StreamKey asker);
  // The same, but gives `caller` that memory, all idle memory, and what else it
  // follows. If some of the work of `others` is still ahead of it, just sweeps.
  void Adopt(const Caller& caller, Breadth breadth, const Dependencies& others);

  // Claims memory that the request may use with no CUDA call, or gives null.
  Block* ClaimReady(const BlockRequest& request, Reach reach);
  // Claims memory that other streams may still be using. It may be more than
  // was asked for.
  Pending ClaimBusy(const BlockRequest& request, Reach reach);
  // Cuts such a block to size, once the caller's stream follows its work.
  Block* KeepSurplus(Block* block, const BlockRequest& request);
  // Takes back claimed blocks that were of no use.
  void Unclaim(std::list<Pending> claims);

  bool Follows(const Caller& caller, const Dependency& work);
  void CountFence(const Caller& caller, const Dependency& work);
  // The clock of policy/sharing.h.
  std::uint64_t calls() const;
  // How many blocks have passed between threads' default streams.
  std::uint64_t passed_between_threads() const;

  // ---- From and to the driver, for Refill: heap_memory.cc. ----

  Accounts accounts() const;
  // `in_flight` says whether other streams' work in flight is allowed for.
  Shortage Assess(const BlockRequest& request, bool in_flight,
                  Stitching stitching);
  // Enters new memory, and claims the request's part of it if that fits.
  Block* Commit(const Obtained& got, Zone zone, const BlockRequest& request);

  // The runs of chunks for a view that would serve the request now; none if
  // there is not enough free memory.
  std::vector<Range> PlanView(const BlockRequest& request);
  // Enters a view, and claims a block for the request if one is still free.
  Block* AddView(const ViewAddresses& addresses, std::vector<Range> runs,
                 const BlockRequest& request);
  // No new block will lie in a view that has any of `memory`.
  void RetireViews(Range memory);
  // The retired views that are to be unmapped.
  std::list<View> TakeSpentViews();

  // Claims whole segments or chunks, until `enough` bytes, leaving `floor`
  // held. With `idle_only` it takes none that would have to be waited for.
  std::list<Pending> ClaimReleasable(std::size_t enough, std::size_t floor,
                                     bool idle_only = false);
  // Claims the segment that would serve the request, but is too large to cut.
  std::list<Pending> ClaimTooLarge(const BlockRequest& request);
  // Evicts `bytes` or more from all caches, by size x age.
  void Evict(std::size_t bytes);
  // A claimed block has gone back to the driver.
  void Returned(Block* block);
  // All memory has, live blocks included.
  void Clear();

  // Returns whether that was a change.
  bool LowerFactor();
  void SetReservation(std::size_t bytes);
  void SetLimit(std::size_t bytes);
  void ForgetPeak();
  void ResetPeakStats();

  // ---- Queries: heap_queries.cc. ----

  // What a request could have, if it waited for all the work that it may. While
  // a scope is open that is less, and depends on whether it is the asker's.
  Unused Survey(std::size_t size, bool gate_shut, bool scoped) const;
  // The start of the region that has `pointer`, or null.
  void* RegionOf(const void* pointer) const;
  // Copies, by address: of the block around `pointer`, and of all.
  std::optional<Block> BlockAround(const void* pointer) const;
  std::vector<Block> Blocks(bool live_only) const;
  // Whether it has neither memory nor addresses.
  bool empty() const;
  void FillStats(CuAllocatorStats* stats) const;
  // No block may be claimed by a call in progress.
  void SelfCheck() const;

 private:
  // The rest of TakeOr. Both release the lock.
  template <std::size_t kAlignment, typename Otherwise>
  [[gnu::always_inline]] void* Miss(Lane& lane, std::size_t size,
                                    Otherwise otherwise)
      CUCACHE_RELEASES(lock_) {
    {
      const Locked lock(lock_, std::adopt_lock);
      if (!MustCollect(lane.key())) [[likely]] {
        if (Block* block = TakeAtHand(lane, size, kAlignment)) [[likely]] {
          return inventory_.Lend(block, size, this_thread.tag);
        }
      }
    }
    return otherwise();
  }
  template <std::size_t kAlignment, typename Otherwise>
  [[gnu::noinline, gnu::flatten]] void* MissApart(Lane& lane, std::size_t size,
                                                  Otherwise otherwise)
      CUCACHE_RELEASES(lock_) {
    return Miss<kAlignment>(lane, size, otherwise);
  }
  // From the lane's own memory, and then from idle memory.
  [[gnu::always_inline]] Block* TakeAtHand(Lane& lane, std::size_t size,
                                           std::size_t alignment)
      CUCACHE_REQUIRES(lock_) {
    Block* block = inventory_.Take(lane, size, alignment);
    return block != nullptr ? block : TakeIdle(lane, size, alignment);
  }
  Block* TakeIdle(Lane& lane, std::size_t size, std::size_t alignment)
      CUCACHE_REQUIRES(lock_);
  void* LendTo(const BlockRequest& request, Block* block)
      CUCACHE_REQUIRES(lock_);
  Block* FindLive(const void* pointer) const CUCACHE_REQUIRES(lock_);
  Block* ClaimStitched(const BlockRequest& request) CUCACHE_REQUIRES(lock_);
  // A reclaimed block that only this lane's streams may be using.
  void Keep(Lane& lane, Block* block) CUCACHE_REQUIRES(lock_);
  // A block that has left the pointer table, or a piece of a stitched one.
  void PutAway(Block* block, Lane* lane, const Destination& destination)
      CUCACHE_REQUIRES(lock_);
  // The lane for a block that has these users, or null if no one lane will do.
  Lane* LaneFor(const Destination& destination) CUCACHE_REQUIRES(lock_);
  // Counts a block that goes to `lane`, or with null among the pending.
  void CountPassed(const Lane* lane, std::size_t bytes) CUCACHE_REQUIRES(lock_);
  void MergeAllCaches() CUCACHE_REQUIRES(lock_);
  bool over_limit() const CUCACHE_REQUIRES(lock_) {
    return inventory_.accounts().held > inventory_.accounts().limit;
  }

  Lane& LaneOf(const Caller& caller, StreamKey hit_name = 0)
      CUCACHE_REQUIRES(lock_);
  // The lane that serves the request first.
  Lane& HomeOf(const BlockRequest& request) CUCACHE_REQUIRES(lock_);
  UsableMemory UsableBy(const BlockRequest& request) CUCACHE_REQUIRES(lock_);
  // The idle lane comes first. Graphs' lanes are not among them.
  std::vector<Lane*> AllLanes() CUCACHE_REQUIRES(lock_);
  Block* SearchLane(const Lane& lane, const BlockRequest& request,
                    Reach reach) const CUCACHE_REQUIRES(lock_);
  void SweepInto(Lane& to, Breadth breadth, StreamKey asker)
      CUCACHE_REQUIRES(lock_);
  void Transfer(Lane& from, Block* span, Lane& to) CUCACHE_REQUIRES(lock_);
  std::size_t InFlight(const Lane& home) const CUCACHE_REQUIRES(lock_);

  mutable Lock lock_;
  // Who may miss without collecting first.
  static constexpr StreamKey kEveryone = 0;
  static constexpr StreamKey kNoOne = ~StreamKey{0};
  std::atomic<StreamKey> exempt_{kEveryone};
  Inventory inventory_ CUCACHE_GUARDED_BY(lock_);
  Lanes lanes_ CUCACHE_GUARDED_BY(lock_);
  std::list<Pending> pending_ CUCACHE_GUARDED_BY(lock_);  // Oldest first.
  GraphPools graphs_ CUCACHE_GUARDED_BY(lock_);
  Chunks chunks_ CUCACHE_GUARDED_BY(lock_);
  Views views_ CUCACHE_GUARDED_BY(lock_);
  std::unordered_map<const Block*, BlockUsers> users_ CUCACHE_GUARDED_BY(lock_);

  // The stream that has adopted all free memory, until another wants some.
  StreamKey holder_ CUCACHE_GUARDED_BY(lock_) = kEveryone;
  // Since the last sweep.
  std::size_t handed_over_ CUCACHE_GUARDED_BY(lock_) = 0;
  std::uint64_t passed_between_threads_ CUCACHE_GUARDED_BY(lock_) = 0;
  std::size_t lane_limit_ CUCACHE_GUARDED_BY(lock_) = NextLaneLimit(0);
  // What was held when the limit was last set, which may be above it.
  std::size_t held_at_limit_ CUCACHE_GUARDED_BY(lock_) = 0;

  // For lists of spans, so that a sweep seldom allocates.
  std::vector<Block*> scratch_ CUCACHE_GUARDED_BY(lock_);

  const Policy policy_;
  const DeviceTimelines timelines_;
};

}  // namespace cucache::detail
