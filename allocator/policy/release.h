// Release: when unused memory goes back to the driver without being asked for.
#pragma once

#include <algorithm>

#include "policy/growth.h"
#include "policy/sharing.h"
#include "policy/tuning.h"

namespace cucache::detail {

// How far the least growth would take the pool past its factor, its limit or
// its device. While this is above 0, busy memory is borrowed and unused memory
// is released before the pool grows.
inline std::size_t Excess(const Policy& policy, const Accounts& accounts,
                          const Shortage& shortage) {
  if (shortage.to_map == 0) return 0;
  const std::size_t least = LeastGrowth(policy, accounts, shortage).bytes;
  // The factor is on what was asked of the driver; the limit counts its
  // rounding.
  const std::size_t asked = policy.splits ? least : shortage.size;
  // Work in flight is never a reason to run the device out of memory.
  const std::size_t bound =
      shortage.in_flight != 0 ? accounts.capacity() : accounts.limit;
  const std::size_t held_back =
      accounts.defers ? Scale(HeldBackBudget(accounts), tuning::kHeldBackRoom)
                      : 0;
  return std::max(Minus(accounts.obtained + asked,
                        Allowance(accounts, shortage) + held_back),
                  Minus(accounts.held + least, bound));
}

// Whether a pool that is in excess should grow all the same, `calls` after its
// streams last stalled.
inline bool TooSoonToStall(const Policy& policy, const Accounts& accounts,
                           const Shortage& shortage, std::uint64_t calls) {
  return shortage.in_flight != 0 && calls < tuning::kStallSpacing &&
         accounts.held + LeastGrowth(policy, accounts, shortage).bytes <=
             accounts.capacity();
}

// memory_factor, once memory has run short.
inline double LoweredFactor(const Accounts& accounts) {
  return std::min(accounts.factor, tuning::kLoweredFactor);
}

}  // namespace cucache::detail
