// Which unfinished work uses which bytes of one address space, virtual or
// physical. The machine's lock is held throughout.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "driver/sim/common.h"
#include "driver/sim/work.h"

namespace cucache::detail::sim {

class UseHistory {
 public:
  // An unfinished use of some bytes.
  struct Entry {
    Address start;
    std::size_t bytes;
    bool write;
    Ticket work;
  };

  explicit UseHistory(const WorkQueue& work) : work_(work) {}

  // One that clashes with this use, and that `position` does not follow.
  std::optional<Entry> Conflict(Address start, std::size_t bytes, bool write,
                                const Position& position) const;
  // Remembers a use by the work that was just queued at `position`.
  void Add(Address start, std::size_t bytes, bool write,
           const Position& position);
  void Erase(Address start, Address end);

 private:
  // Bytes with one history. Earlier writes are ordered before `write`, or have
  // been reported.
  struct Range {
    Address end = 0;
    Ticket write;
    std::vector<Ticket> reads;  // Since that write.
  };
  using Ranges = std::map<Address, Range>;

  void AddRead(Address start, Address end, const Position& position);
  // Makes `address` a boundary. Returns the first range at or after it.
  Ranges::iterator Split(Address address);
  void ForgetFinished();

  const WorkQueue& work_;
  Ranges ranges_;
  std::size_t sweep_at_ = 0;
};

}  // namespace cucache::detail::sim
