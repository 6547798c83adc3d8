// Where a freed block waits, given who may still be using it.
#pragma once

#include "pool/holdings.h"

namespace cucache::detail {

// Takes back a live block. If it throws, the block is still live.
void PutAway(Holdings& held, Block* block, const Destination& destination);

// Gives the held-back blocks that a wait has covered to the idle lane's cache.
void ReturnHeldBack(Holdings& held);

// Whether deferred frees now hold back more than they may.
inline Freed AfterDeferring(Holdings& held) {
  const auto over_budget = [&] {
    return held.held_back.bytes() + held.deferred_bytes >
           held.inventory.held_back_budget();
  };
  if (!over_budget() && !held.wait_is_wanted) [[likely]] {
    return Freed::kYes;
  }
  ReturnHeldBack(held);  // Another call may have waited meanwhile.
  return std::exchange(held.wait_is_wanted, false) || over_budget()
             ? Freed::kWaitIsDue
             : Freed::kYes;
}

}  // namespace cucache::detail
