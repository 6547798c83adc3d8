// The accounts of priced time and of stalls. The machine's lock is held
// throughout.
#pragma once

#include "driver/sim/calls.h"
#include "driver/sim/common.h"

namespace cucache::detail::sim {

// A call whose price depends on its arguments or its result is charged here as
// it succeeds. The rest are priced from their counts when the total is asked
// for, which keeps them free of the lock.
class Ledger {
 public:
  explicit Ledger(const Prices& prices) : prices_(prices) {}

  void ChargeMemory(double us) { memory_us_ += us; }
  void ChargeAllocation(MemoryKind kind, std::size_t bytes, bool async);
  void ChargeRelease(MemoryKind kind, std::size_t bytes, bool async);
  // Takes the result of a query of an event or a stream, and gives it back.
  Status NoteQuery(Status status) {
    if (status == Status::kNotReady) ++pending_queries_;
    return status;
  }

  CallCosts Total(const Calls& calls) const;
  void Reset();

 private:
  const Prices& prices_;
  double memory_us_ = 0;
  double async_us_ = 0;
  std::uint64_t releases_ = 0;
  std::uint64_t pending_queries_ = 0;
};

}  // namespace cucache::detail::sim
