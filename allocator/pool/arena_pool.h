// The pool of `segments` and `mapped`, whose blocks are cut from large regions
// and merge again. This is what it does when nothing at hand serves a request.
// It acts on what policy/ decides.
#pragma once

#include "pool/pool.h"

namespace cucache::detail {

class ArenaPool final : public Pool {
 public:
  // Throws DriverError.
  ArenaPool(const SourceSettings& settings, const CuAllocatorOptions& options,
            const DeviceTimelines& timelines);

 private:
  Block* Refill(const BlockRequest& request) override;
  bool Collect(const BlockRequest& request, Breadth breadth) override;
  void ReleaseLate(std::size_t size) override;
  std::size_t LargestUnused(std::size_t size, bool scoped,
                            std::size_t* releasable) override;

  // The steps of Refill, in order.
  void Reserve();
  Block* Reuse(const BlockRequest& request, const Want& want);
  Block* ExchangeSegment(const BlockRequest& request, const Want& want);
  Block* StayWithinFactor(const BlockRequest& request, const Want& want);
  // Null if memory ran out. A frugal step asks for no more than is needed.
  Block* GrowOrStitch(const BlockRequest& request, const Want& want,
                      bool frugal);
  Block* LastResort(const BlockRequest& request, const Want& want);

  // Null if the view could not be had, or another thread took its memory.
  Block* Stitch(const BlockRequest& request, Stitching stitching);
  Shortage Assess(const BlockRequest& request, Zone zone, Stitching stitching);
  // The least step, and how far it would pass the factor.
  struct Overshoot {
    Accounts accounts;
    Shortage shortage;
    std::size_t step;
    std::size_t excess;
  };
  Overshoot OvershootOf(const BlockRequest& request, const Want& want);
  void ReleaseForFactor(Surplus surplus);
  void FollowSource();

  std::size_t peak_in_flight_ = 0;  // Since the stalls began.
};

}  // namespace cucache::detail
