// A trace, cut down to what every contestant can replay.
#pragma once

#include <string>
#include <vector>

#include "bench/allocator/contestant.h"

namespace bench {

// Consecutive operations that one thread makes.
struct Turn {
  std::size_t end = 0;  // The index of the operation after its last.
  int thread = 0;
};

struct Workload {
  std::string name;
  std::vector<Op> ops;
  std::vector<Turn> turns;  // In order. Thread 0 makes whatever follows them.
  std::size_t slots = 0;
  std::size_t peak_live_bytes = 0;
  std::size_t capacity = 0;  // Of the simulated device that it is timed on.
  std::vector<std::string> notes;  // What was left out, for the user.
};

// Keeps the first `max_ops` allocations and frees of the fullest device, to be
// replayed on one thread and stream. Throws cucache::InvalidArgument.
Workload LoadWorkload(const std::string& path, std::size_t max_ops);

// The frees of the blocks that `ops` leave live.
std::vector<Op> ClosingFrees(std::span<const Op> ops, std::size_t slots);
// With those frees at its end, so that it can be repeated.
Workload Closed(Workload workload);

}  // namespace bench
