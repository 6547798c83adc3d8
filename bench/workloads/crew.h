#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>

#include "bench/workloads/workload.h"

namespace bench {

// A real thread for each of a workload's, which take turns. Thread 0 is the
// caller's.
class Crew {
 public:
  // Returns how many of the operations it did.
  using Replay = std::function<std::size_t(std::span<const Op>)>;

  Crew();
  ~Crew();

  // Replays the operations from `begin` to `end`. Returns where it got to,
  // which is short of `end` if `replay` left some undone.
  std::size_t Run(const Workload& workload, std::size_t begin, std::size_t end,
                  const Replay& replay);

 private:
  class Worker;

  std::map<int, std::unique_ptr<Worker>> workers_;
};

}  // namespace bench
