// A pool's lock, and the blocks on their way to and from the user. Nothing here
// calls the driver: a refill claims memory with the lock held, talks to the
// driver with it free, and commits with it held again.
#pragma once

#include <functional>

#include "base/lock.h"
#include "order/this_thread.h"
#include "pool/holdings.h"

namespace cucache::detail {

class Heap {
 public:
  Heap(const Policy& policy, const Budget& budget,
       const DeviceTimelines& timelines)
      : holdings_(policy, budget, timelines) {}

  // Gives what `action(holdings, arguments...)` does, with the lock held.
  template <typename Action, typename... Arguments>
  auto With(Action action, Arguments&&... arguments) {
    const Locked lock(lock_);
    return std::invoke(action, holdings_,
                       std::forward<Arguments>(arguments)...);
  }
  Accounts accounts() {
    return With([](Holdings& held) { return held.accounts(); });
  }
  // The clock of policy/sharing.h.
  std::uint64_t calls() {
    return With([](Holdings& held) { return held.inventory.calls(); });
  }

  // ---- By the name of a stream, once a slow function has published it. ----

  // Each of these two gives up at the first surprise, even a lock that is
  // taken. They make only tail calls, so the public functions need no stack
  // frame.

  // Gives a block from memory at hand, or else what `otherwise` does. With
  // `kInlineMiss`, for callers that mostly miss, it is all one function.
  template <bool kInlineMiss, std::size_t kAlignment, typename Otherwise>
  [[gnu::always_inline]] void* TakeOr(StreamKey name, std::size_t size,
                                      Otherwise otherwise) {
    if (!lock_.try_lock()) [[unlikely]] {
      return otherwise();
    }
    Lane* lane = holdings_.lanes.Named(name);
    if (lane == nullptr) [[unlikely]] {
      lock_.unlock();
      return otherwise();
    }
    if (Block* block = inventory().TakeNewest(*lane, size, kAlignment)) {
      void* pointer = inventory().Lend(block, size, this_thread.tag);
      lock_.unlock();
      return pointer;
    }
    if constexpr (kInlineMiss) return Miss<kAlignment>(*lane, size, otherwise);
    return MissApart<kAlignment>(*lane, size, otherwise);
  }

  [[gnu::always_inline]] bool TryFree(StreamKey name, const void* pointer) {
    if (!lock_.try_lock()) return false;
    const Locked lock(lock_, std::adopt_lock);
    Lane* lane = holdings_.lanes.Named(name);
    if (lane == nullptr) return false;
    Block* block = ReclaimOwn(*lane, pointer);
    if (block == nullptr) return false;
    inventory().Cache(*lane, block);
    return true;
  }

  // The same two, waiting for the lock. The second also takes the name of a raw
  // stream whose frees need no mark, and kDeviceKey for a deferred free.
  void* TakeByName(StreamKey name, std::size_t size, std::size_t alignment);
  Freed FreeByName(StreamKey name, const void* pointer);

  // Sends every call to the slow functions, until they publish its name again.
  void CloseHits();

  // ---- For a stream that has been resolved. ----

  // From memory at hand; null if there is none. Given `due`, it stops where the
  // miss would, if a sweep must come first, and says so there.
  void* Take(const BlockRequest& request, std::optional<Breadth>* due);
  // Hands over a block that a refill has claimed.
  void* Lend(Block* block, const BlockRequest& request);
  // These three do nothing if `pointer` is not a live block, nor if they throw.
  bool Inspect(const void* pointer, LiveBlock* found);
  bool AddUsers(const void* pointer, const BlockUsers& more);
  Freed Free(const void* pointer, const Destination& destination);

 private:
  Inventory& inventory() CUCACHE_REQUIRES(lock_) { return holdings_.inventory; }

  // The one case that api/destination.cc is not asked about: a block that this
  // lane's stream took, and that no one else is said to use. Null for any
  // other.
  [[gnu::always_inline]] Block* ReclaimOwn(const Lane& lane,
                                           const void* pointer)
      CUCACHE_REQUIRES(lock_) {
    Block* block = inventory().Find(pointer);
    if (block == nullptr || block->state != Block::kLive ||
        block->owner != lane.key) [[unlikely]] {
      return nullptr;
    }
    inventory().Reclaim(block);
    return block;
  }

  // The rest of TakeOr. Both release the lock.
  template <std::size_t kAlignment, typename Otherwise>
  [[gnu::always_inline]] void* Miss(Lane& lane, std::size_t size,
                                    Otherwise otherwise)
      CUCACHE_RELEASES(lock_) {
    {
      const Locked lock(lock_, std::adopt_lock);
      if (!holdings_.sweeps.IsDue(lane.key)) [[likely]] {
        if (Block* block = TakeAtHand(lane, size, kAlignment)) [[likely]] {
          return inventory().Lend(block, size, this_thread.tag);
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
    Block* block = inventory().Take(lane, size, alignment);
    return block != nullptr ? block : TakeIdle(lane, size, alignment);
  }
  Block* TakeIdle(Lane& lane, std::size_t size, std::size_t alignment)
      CUCACHE_REQUIRES(lock_);
  void* LendTo(const BlockRequest& request, Block* block)
      CUCACHE_REQUIRES(lock_);
  Block* FindLive(const void* pointer) CUCACHE_REQUIRES(lock_);
  void Publish(StreamKey name, const Caller& caller) CUCACHE_REQUIRES(lock_);

  Lock lock_;
  Holdings holdings_ CUCACHE_GUARDED_BY(lock_);
};

}  // namespace cucache::detail
