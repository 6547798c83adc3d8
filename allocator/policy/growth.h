// Growth: how much a pool asks of the driver at once. The steps of `segments`
// are in growth_segments.cc, and those of `mapped` in growth_mapped.cc.
#pragma once

#include "policy/policy.h"
#include "policy/tuning.h"

namespace cucache::detail {

// A request that nothing at hand can serve.
struct Shortage {
  std::size_t size = 0;
  Zone zone = kLargeZone;
  // Other streams' work in flight, if waiting for it has been stalling them.
  std::size_t in_flight = 0;
  // The free bytes that the asking stream or graph has already, in pieces.
  std::size_t fragments = 0;
  bool for_graph = false;

  // For `segments`, of the memory that the request may use: the ends of
  // segments that are in use, and the free segments that are too small.
  std::size_t ends = 0;
  std::size_t outgrown = 0;

  // For `mapped`: the hole that needs the least mapped, given the free memory
  // beside it, and how much that is. The hole is empty if none will do. For a
  // request that is to be stitched, it is only what the view still lacks.
  Range hole{};
  std::size_t to_map = RoundUp(size, tuning::kPage);
  bool stitch = false;
  bool views_are_dear = false;  // Too many have been made of late.
};

// One step of growth.
struct Growth {
  std::size_t bytes = 0;  // What it adds to the bytes held.
  Zone zone = kLargeZone;
  // If it is mapped: the size of its chunks, and where, or 0 for new addresses.
  std::size_t chunk_size = 0;
  Address at = 0;
};

// The most that the factor lets the pool hold once the request is live.
inline std::size_t Allowance(const Accounts& accounts,
                             const Shortage& shortage) {
  return accounts.budget.Allowance(accounts.PeakWith(shortage.size)) +
         shortage.in_flight;
}

// A frugal step is the smallest that serves the request. The usual one leaves
// room for later requests too.
Growth SegmentStep(const Policy& policy, const Accounts& accounts,
                   const Shortage& shortage, bool frugal);
Growth MappedStep(const Policy& policy, const Accounts& accounts,
                  const Shortage& shortage, bool frugal);
inline Growth Step(const Policy& policy, const Accounts& accounts,
                   const Shortage& shortage, bool frugal) {
  return (policy.maps() ? MappedStep : SegmentStep)(policy, accounts, shortage,
                                                    frugal);
}

// A mapped pool's present climb ends when the bytes in use fall below this.
inline std::size_t DipBelow(const Accounts& accounts) {
  return Scale(accounts.peak, MappedTuning(accounts).dip);
}

// How much a mapped pool holds before it makes views in place of growing.
std::size_t HeldBeforeViews(const Accounts& accounts, const Shortage& shortage);

}  // namespace cucache::detail
