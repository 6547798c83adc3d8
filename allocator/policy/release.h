// Release: when unused memory goes back to the driver without being asked for.
#pragma once

#include <algorithm>

#include "cucache/driver.h"
#include "policy/growth.h"
#include "policy/tuning.h"

namespace cucache::detail {

// How far a step of `bytes` would take the pool past its factor, its limit or
// its device. While this is above 0, busy memory is borrowed and unused memory
// is released before the pool grows.
inline std::size_t Excess(const Accounts& accounts, const Shortage& shortage,
                          std::size_t bytes) {
  // Work in flight is never a reason to run the device out of memory.
  const std::size_t bound = shortage.in_flight != 0 ? accounts.budget.capacity()
                                                    : accounts.budget.limit();
  // The factor is on what was asked of the driver; the limit counts its
  // rounding.
  return std::max(
      Minus(accounts.obtained + bytes, Allowance(accounts, shortage)),
      Minus(accounts.held + DriverFootprint(bytes), bound));
}

// Whether a pool that is in excess should grow by `bytes` all the same, `calls`
// after its streams last stalled. Their memory is then in fragments, which no
// fence would mend.
inline bool TooSoonToStall(const Accounts& accounts, const Shortage& shortage,
                           std::size_t bytes, std::uint64_t calls) {
  return shortage.in_flight != 0 && calls < tuning::kStallSpacing &&
         bytes <= accounts.left();
}

}  // namespace cucache::detail
