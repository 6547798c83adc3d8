// Workloads made from a seed: the irregular, crowded and many-stream programs
// that recorded traces leave out. docs/benchmarks.md describes each.
#pragma once

#include <string>
#include <vector>

#include "bench/workloads/workload.h"

namespace bench {

struct Recipe {
  std::uint64_t seed = 1;
  std::size_t capacity = kDefaultCapacity;
  double fullness = 0.6;  // The share of the device that a steady load fills.
  std::size_t blocks = 60'000;  // How many a steady load allocates.
  // If not 0, blocks are spread over this many streams, on a busy device.
  std::uint32_t busy_streams = 0;
};

std::vector<std::string> GeneratedNames();
// `name` is one of those.
Workload Generate(const std::string& name, const Recipe& recipe);

}  // namespace bench
