// Growth: how much a pool may hold, and how much it asks of the driver at once.
#pragma once

#include "policy/policy.h"
#include "policy/tuning.h"

namespace cucache::detail {

// A request that nothing at hand can serve.
struct Shortage {
  std::size_t size = 0;
  // For `mapped`: the hole that needs the least mapped, given the free memory
  // beside it, and how much that is. The hole is empty if none will do. For a
  // request that is to be stitched, it is only what the view still lacks.
  Range hole{};
  std::size_t to_map = RoundUp(size, tuning::kPage);
  bool stitch = false;
  // Other streams' work in flight, if waiting for it has been stalling them.
  std::size_t in_flight = 0;
  // The free bytes that the asking stream or graph has already, in pieces.
  std::size_t fragments = 0;
  bool for_graph = false;
};

// One step of growth.
struct Growth {
  std::size_t bytes = 0;  // What it adds to the bytes held.
  Zone zone = kLargeZone;
  // If it is mapped: the size of its chunks, and where, or 0 for new addresses.
  std::size_t chunk_size = 0;
  Address at = 0;
};

// The pool's present climb ends when the bytes in use fall below this.
inline std::size_t DipBelow(const Accounts& accounts) {
  return Scale(accounts.peak, MappedTuning(accounts.factor).dip);
}

// The most that the factor lets the pool hold once the request is live.
std::size_t Allowance(const Accounts& accounts, const Shortage& shortage);

// The smallest step that serves the request.
Growth LeastGrowth(const Policy& policy, const Accounts& accounts,
                   const Shortage& shortage);
// The usual step, which leaves room for later requests too.
Growth AmpleGrowth(const Policy& policy, const Accounts& accounts,
                   const Shortage& shortage);

}  // namespace cucache::detail
