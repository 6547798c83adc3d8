// Remembers which unfinished work uses which bytes, and reports two uses that
// nothing orders. The machine's lock is held throughout.
#pragma once

#include <map>
#include <vector>

#include "driver/sim/common.h"
#include "driver/sim/work.h"

namespace cucache::detail::sim {

class RaceDetector {
 public:
  RaceDetector(const WorkQueue& work, ViolationLog& log)
      : work_(work), log_(log) {}

  // Checks and remembers a use by the work that was just queued at `position`.
  void Add(const Use& use, const Position& position);
  // Checks a use by the host, which is ordered only after finished work.
  void CheckHost(const Use& use);
  // Checks that bytes which go back to the driver are idle, and forgets them.
  void Retire(const void* pointer, std::size_t bytes);

 private:
  // Bytes with one history. Earlier writes are ordered before `write`, or have
  // been reported.
  struct Range {
    Address end = 0;
    Ticket write;
    std::vector<Ticket> reads;  // Since that write.
  };
  using Ranges = std::map<Address, Range>;

  // Unfinished work that conflicts with `use` and that `position` does not
  // follow, in words; empty if there is none.
  std::string Conflict(const Use& use, const Position& position) const;
  void AddRead(Address start, Address end, const Position& position);
  void Erase(Address start, Address end);
  // Makes `address` a boundary. Returns the first range at or after it.
  Ranges::iterator Split(Address address);
  void ForgetFinished();

  const WorkQueue& work_;
  ViolationLog& log_;
  Ranges ranges_;
  std::size_t sweep_at_ = 0;
};

}  // namespace cucache::detail::sim
