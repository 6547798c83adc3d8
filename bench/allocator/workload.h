// A trace, cut down to what every contestant can replay.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "bench/allocator/contestant.h"

namespace bench {

struct Workload {
  std::string name;
  std::vector<Op> ops;
  std::size_t slots = 0;
  std::size_t peak_live_bytes = 0;
  std::size_t capacity = 0;  // Of the simulated device that it is timed on.
  std::vector<std::string> notes;  // What was left out, for the user.
};

// Keeps the first `max_ops` allocations and frees of the fullest device, to be
// replayed on one thread and stream. Throws cucache::InvalidArgument.
Workload LoadWorkload(const std::string& path, std::size_t max_ops);

// One contestant's way through a workload, from empty to empty.
class Pass {
 public:
  Pass(const Entry& entry, const Workload& workload);
  ~Pass();

  // Replays up to `count` more operations. False if memory ran out.
  bool Advance(std::size_t count = SIZE_MAX);
  // Likewise, but throws.
  void MustAdvance(std::size_t count = SIZE_MAX);

  Contestant& contestant() { return *contestant_; }

 private:
  std::span<const Op> ops_;
  std::size_t done_ = 0;
  std::vector<void*> slots_;
  std::unique_ptr<Contestant> contestant_;
};

}  // namespace bench
