#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "bench/allocator/workload.h"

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
  class Worker;

  // Returns how many were done. Thread 0 is the caller's.
  std::size_t ReplayOn(int thread, std::span<const Op> ops);

  const Workload& workload_;
  std::size_t done_ = 0;
  std::vector<void*> slots_;
  std::unique_ptr<Contestant> contestant_;
  std::map<int, std::unique_ptr<Worker>> workers_;
};

}  // namespace bench
