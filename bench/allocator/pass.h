#pragma once

#include <memory>
#include <vector>

#include "bench/allocator/contestant.h"
#include "bench/workloads/crew.h"
#include "bench/workloads/workload.h"

namespace bench {

// One contestant's way through a workload, from empty to empty. Each of the
// workload's threads is a real one, and they take turns.
class Pass {
 public:
  Pass(const Entry& entry, const Workload& workload);
  ~Pass();

  // Replays up to `count` more operations. False if memory ran out.
  bool Advance(std::size_t count = SIZE_MAX);
  // Likewise, but throws.
  void MustAdvance(std::size_t count = SIZE_MAX);
  // Goes back to the start of a closed workload, with the same allocator.
  void Rewind() { done_ = 0; }

  Contestant& contestant() { return *contestant_; }

 private:
  const Workload& workload_;
  std::size_t done_ = 0;
  std::vector<void*> slots_;
  std::unique_ptr<Contestant> contestant_;
  Crew crew_;
};

}  // namespace bench
