// Moves memory between streams, once it is safe to.
#pragma once

#include <algorithm>
#include <atomic>

#include "pool/heap.h"

namespace cucache::detail {

// A request on its slow path.
struct Job {
  const Need& need;
  const Actor& actor;
  Lane& home;  // The actor's lane, or the idle one if the need is for that.
};

// One thread at a time uses an exchange, and only it removes lanes. Members
// take the heap's lock themselves, and never hold it across a driver call.
class Exchange {
 public:
  Exchange(Heap& heap, Timeline& defaults) : heap_(heap), defaults_(defaults) {}

  // Makes idle what has finished, without waiting or fencing. The default
  // streams are marked only with `mark_defaults`, as that is a fence in itself.
  void Collect(const Lane* keep, bool mark_defaults);

  // Locked. Claims memory that the job may use with no CUDA call.
  Block* ClaimReady(const Job& job, bool any_zone);
  // Claims memory that other streams may still be using, and orders the job's
  // stream after them. Null if there is none, or it cannot be ordered.
  Block* Borrow(const Job& job, bool any_zone);

  // Waits on the host for the pending blocks, and with `spans` for all free
  // spans too, then makes them idle. Returns the first failure.
  Status Settle(const Lane* keep, bool spans);
  Status Wait(const Dependency& work);

  // Marks every stream that has memory here, and waits for the work that no
  // mark can cover, while both are still allowed.
  void MarkAll();

  // Locked. A lane had to wait for, or take, memory that another was using.
  void CountStall(Lane& lane);
  // Locked. How many streams' worth of memory the pool should hold. Streams
  // that keep stalling on each other really do need memory at the same time,
  // though the host sees it in use by one of them only.
  std::size_t Crowding();
  // Locked. A crowded lane keeps all that it grows by, for pieces of shared
  // memory would never merge.
  bool crowded() const { return crowding_ > 1; }
  // Locked. How much of `room` a step of growth for `lane` should take.
  std::size_t StepFor(const Lane& lane, std::size_t room) const {
    return crowded() ? std::min(room, std::max(lane.bytes(), 2 * kMiB)) : room;
  }

  std::uint64_t fences() const { return fences_; }
  std::uint64_t waits() const { return waits_; }

 private:
  // Locked. The latest work on each timeline that free memory is waiting for.
  std::vector<Dependency> Outstanding(const Lane* keep, bool spans);
  void Sweep(const Lane* keep, bool from_keep);
  // Locked.
  Pending ClaimBusy(const Job& job, bool any_zone);
  Status Order(const Job& job, Dependency work);

  Heap& heap_;
  Timeline& defaults_;
  std::atomic<std::uint64_t> fences_{0};
  std::atomic<std::uint64_t> waits_{0};

  std::size_t crowding_ = 1;
  std::uint64_t stall_debt_ = 0;  // In frees; each free pays one off.
  std::uint64_t last_stall_ = 0;
};

}  // namespace cucache::detail
