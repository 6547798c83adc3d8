// Reports two uses of the same bytes that nothing orders, through whichever
// addresses they are made. The machine's lock is held throughout.
#pragma once

#include <span>

#include "driver/sim/memory.h"
#include "driver/sim/use_history.h"

namespace cucache::detail::sim {

class RaceDetector {
 public:
  RaceDetector(const WorkQueue& work, Memory& memory, ViolationLog& log)
      : memory_(memory), log_(log), by_address_(work), by_physical_(work) {}

  // Checks and remembers the uses of the work just queued at `position`.
  void Add(std::span<const Use> uses, const Position& position);
  // Checks a use by the host, which is ordered only after finished work.
  void CheckHost(const Use& use);
  // Checks that no unfinished work uses addresses which go back to the driver,
  // and forgets them. Work that reaches the same bytes by an alias may go on.
  void Retire(const void* pointer, std::size_t bytes);

 private:
  // Unfinished work that conflicts with `use`, whose mapped parts are
  // `extents`, and that `position` does not follow: in words, or empty.
  std::string Conflict(const Use& use, std::span<const Extent> extents,
                       const Position& position) const;
  // CUDA makes aliases agree only between one piece of work and the next.
  void CheckAliasesWithin(std::vector<Extent> extents);

  Memory& memory_;
  ViolationLog& log_;
  UseHistory by_address_;   // Every use.
  UseHistory by_physical_;  // The uses of mapped memory, once more.
};

}  // namespace cucache::detail::sim
