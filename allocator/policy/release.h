// Release: when unused memory goes back to the driver without being asked for.
#pragma once

#include <algorithm>

#include "policy/growth.h"
#include "policy/tuning.h"

namespace cucache::detail {

// How far the least growth would take the pool past its factor, its limit or
// its device. While this is above 0, busy memory is borrowed and unused memory
// is released before the pool grows.
inline std::size_t Excess(const Policy& policy, const Accounts& accounts,
                          const Shortage& shortage) {
  const std::size_t least = LeastGrowth(policy, accounts, shortage).bytes;
  // The factor is on what was asked of the driver; the limit counts its
  // rounding.
  const std::size_t asked = policy.splits ? least : shortage.size;
  // Work in flight is never a reason to run the device out of memory.
  const std::size_t bound =
      shortage.in_flight != 0 ? accounts.capacity() : accounts.limit;
  return std::max(
      Minus(accounts.obtained + asked, Allowance(accounts, shortage)),
      Minus(accounts.held + least, bound));
}

// Mapped memory is cheap to move, so a new peak of bytes held is resisted from
// halfway to the factor. Small steps are left alone, since the holes would
// scatter long-lived blocks.
inline std::size_t BytesToRemap(const Policy& policy, const Accounts& accounts,
                                const Shortage& shortage, std::size_t moved) {
  const std::size_t peak = accounts.PeakWith(shortage.size);
  const std::size_t halfway = (peak + Allowance(accounts, shortage)) / 2;
  const std::size_t excess =
      Minus(accounts.held + LeastGrowth(policy, accounts, shortage).bytes,
            std::max(halfway, accounts.peak_held));
  const bool worth_it = policy.maps && excess >= peak / tuning::kRemapShare &&
                        moved <= tuning::kRemapBudget * peak;
  return worth_it ? excess : 0;
}

// memory_factor, once memory has run short.
inline double LoweredFactor(const Accounts& accounts) {
  return std::min(accounts.factor, tuning::kLoweredFactor);
}

}  // namespace cucache::detail
