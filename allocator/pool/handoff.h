// Moves free memory between streams, once it is safe to. There are three ways,
// each dearer than the last: to ask whether its work has finished, to make the
// new stream wait for that work (a fence), and to wait for it on the host.
//
// One thread at a time uses it, under its pool's mutex.
#pragma once

#include <atomic>

#include "policy/sharing.h"
#include "pool/heap.h"
#include "pool/sweep.h"

namespace cucache::detail {

// What a stream does with the memory whose work it finds finished.
enum class Adoption {
  kNever,   // Leaves it idle.
  kIfCalm,  // Takes it all, unless another stream is still busy.
  kAlways,  // Takes it all, once it has run out.
};

class Handoff {
 public:
  Handoff(Heap& heap, const Policy& policy, std::shared_ptr<Timeline> device)
      : heap_(heap),
        device_(std::move(device)),
        overlaps_(policy.overlaps),
        keeps_to_stream_(policy.keeps_to_stream) {}

  // Asks, and sweeps. Returns false if there was nothing to ask about.
  bool Collect(const BlockRequest& request, Breadth breadth, Adoption adoption);
  // Claims memory that other streams may still be using, and orders the request
  // after them. Null if there is none, or it cannot be ordered.
  Block* Borrow(const BlockRequest& request, const Want& want);
  // Waits on the host, and makes that memory idle, but for `asker`'s.
  Status Settle(Breadth breadth, StreamKey asker);
  // The same for all that has been freed, cached and held-back blocks too.
  Status SettleAll();
  // Returns the first failure.
  Status Wait(const Prerequisites& all);

  // Marks every stream that has memory here, and waits for the work that no
  // mark can cover, while both are still allowed.
  void MarkAll();

  // Whether streams keep stalling for each other's memory.
  bool stalling() const { return stalls_.High(heap_.calls()); }
  std::uint64_t calls_since_stall() const {
    return heap_.calls() - last_stall_;
  }
  // One would have stalled, if the pool had not grown instead.
  void CountSparedStall() { stalls_.Count(heap_.calls()); }
  void ForgetStalls() { stalls_.Reset(); }

  void CountGrowth() { turns_.Grew(heap_.calls(), heap_.accounts().held); }

  // Any thread may call the rest.

  // Waits for what deferred frees hold back, and returns that to the cache.
  Status WaitForHeldBack();
  // Whether a raw stream's Free should record an event.
  bool WantsRawMarks() const {
    return !keeps_to_stream_ &&
           (overlaps_ || raw_marks_left_.load(std::memory_order_relaxed) > 0);
  }
  void CountRawMark() { --raw_marks_left_; }
  // A thread found another in the slow path.
  void CountCollision() { collided_ = true; }
  // For a wait that is made elsewhere.
  void CountWait() { ++waits_; }
  void FillStats(CuAllocatorStats* stats) const;

 private:
  // Whether the asker is to have the whole arena, if it is free to take.
  bool TakeTurn(StreamKey asker);
  // If any of this is a raw stream's, their frees are to be marked again.
  void ResumeRawMarks(const Prerequisites& wanted);
  Status Fence(const Caller& caller, Prerequisite work);
  Status WaitUncounted(Prerequisites all);
  void CountStall() { stalls_.Count(last_stall_ = heap_.calls()); }

  Heap& heap_;
  const std::shared_ptr<Timeline> device_;
  const bool overlaps_;
  const bool keeps_to_stream_;
  std::atomic<std::uint64_t> fences_{0};
  std::atomic<std::uint64_t> waits_{0};

  std::int64_t raw_marks_ = tuning::kRawMarks;
  std::atomic<std::int64_t> raw_marks_left_{raw_marks_};

  Rate stalls_ = kStalls;
  std::uint64_t last_stall_ = 0;
  Turns turns_;
  std::atomic<bool> collided_{false};
  StreamKey whose_turn_ = 0;
};

}  // namespace cucache::detail
