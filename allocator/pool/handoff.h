// Moves free memory between streams, once it is safe to. There are three ways,
// each dearer than the last: to ask whether its work has finished, to make the
// new stream wait for that work (a fence), and to wait for it on the host.
//
// One thread at a time uses it, under its pool's mutex.
#pragma once

#include <atomic>

#include "policy/sharing.h"
#include "pool/heap.h"

namespace cucache::detail {

class Handoff {
 public:
  explicit Handoff(Heap& heap) : heap_(heap) {}

  // Asks, and makes what has finished idle or gives it to the request's stream.
  // Returns false if there was nothing to ask about.
  bool Collect(const BlockRequest& request, Breadth breadth);
  // Claims memory that other streams may still be using, and orders the request
  // after them. Null if there is none, or it cannot be ordered.
  Block* Borrow(const BlockRequest& request, Reach reach);
  // Waits on the host, and makes that memory idle, but for `asker`'s. Returns
  // the first failure.
  Status Settle(Breadth breadth, StreamKey asker = kIdleKey);
  Status Wait(const Dependency& work);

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

  // Whether a raw stream's Free should record an event.
  bool WantsRawMarks() const {
    return heap_.policy().overlaps ||
           raw_marks_left_.load(std::memory_order_relaxed) > 0;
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
  bool ReadyToAdopt(const Caller& caller, const Outstanding& outstanding);
  // If any of this is a raw stream's, their frees are to be marked again.
  void ResumeRawMarks(const Dependencies& wanted);
  Status Fence(const Caller& caller, Dependency work);
  void CountStall() { stalls_.Count(last_stall_ = heap_.calls()); }

  Heap& heap_;
  std::atomic<std::uint64_t> fences_{0};
  std::atomic<std::uint64_t> waits_{0};

  std::int64_t raw_marks_ = tuning::kRawMarks;
  std::atomic<std::int64_t> raw_marks_left_{raw_marks_};

  Rate stalls_ = kStalls;
  std::uint64_t last_stall_ = 0;
  Turns turns_;
  std::atomic<bool> collided_{false};
  StreamKey whose_turn_ = 0;
  // Heap::passed_between_threads() as this turn began, and as the last did.
  std::uint64_t passed_before_turn_ = 0;
  std::uint64_t passed_before_last_turn_ = 0;
};

}  // namespace cucache::detail
