// The slow path: what a pool does when nothing at hand serves a request, and
// how it gives memory back. It acts on what policy/ decides.
//
// One thread at a time uses it, under its pool's mutex, which no hit takes.
#pragma once

#include "pool/handoff.h"
#include "pool/heap.h"
#include "source/source.h"

namespace cucache::detail {

class Refill {
 public:
  Refill(Heap& heap, Handoff& handoff, MemorySource& source,
         const SourceSettings& settings)
      : heap_(heap), handoff_(handoff), source_(source), settings_(settings) {}

  // A claimed block for the request, or null if there is not enough memory.
  // Throws DriverError.
  Block* Supply(const BlockRequest& request);

  // Gives back what is unused, leaving `floor` bytes held. Returns how much.
  // Throws DriverError.
  std::size_t Trim(std::size_t floor);
  // Gives back what is unused above the limit.
  Status ShrinkToLimit();
  // Gives back everything, live or not. All work must have finished.
  Status ReleaseAll();

 private:
  // The steps of Supply: refill.cc.
  void Reserve();
  Block* Reuse(const BlockRequest& request, Reach reach);
  Block* StayWithinFactor(const BlockRequest& request, Reach reach);
  // Null if memory ran out. `frugal` asks for no more than is needed.
  Block* Grow(const BlockRequest& request, bool frugal);
  Block* LastResort(const BlockRequest& request);
  // Null if the view could not be had, or another thread took its memory.
  Block* Stitch(const BlockRequest& request);
  Shortage Assess(const BlockRequest& request, Stitching stitching);
  std::size_t ExcessOf(const BlockRequest& request,
                       Stitching stitching = Stitching::kIfWorthIt);

  // Giving back: refill_release.cc.
  // Unmaps the retired views whose work has finished, or with `wait` all.
  void UnmapSpentViews(bool wait);
  // Gives a block only if the segment could not go, and is cut after all.
  Block* ExchangeSegment(const BlockRequest& request);
  void MakeRoom(const BlockRequest& request);
  Status ReleaseUnused(std::size_t floor, bool idle_only = false);
  Status Release(std::list<Pending> claims);
  // Throws DriverError unless a call succeeded, or was skipped for the sake of
  // a capture or because the process is ending.
  void CheckUnlessSkipped(Status status, const char* action) const;

  Heap& heap_;
  Handoff& handoff_;
  MemorySource& source_;
  const SourceSettings settings_;
  std::list<View> spent_views_;     // Still mapped.
  std::size_t peak_in_flight_ = 0;  // Since the stalls began.
  bool reserved_ = false;
  bool driver_ran_out_ = false;
};

}  // namespace cucache::detail
