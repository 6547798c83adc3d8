// A random program that keeps its side of docs/streams.md and no more: it never
// orders what the allocator promises to.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "cucache/allocator.h"
#include "cucache/simulator.h"

namespace hazards {

struct Workload {
  std::uint64_t seed = 1;
  int threads = 4;
  int generations = 2;  // Of threads; blocks outlive them.
  int steps = 500;      // For each thread.
  // Of steps, one in this many is each of the rare kinds: a Trim, a graph, a
  // wait and so on.
  int rarity = 100;
  // A request is for a little under one, two or three times one of these.
  std::array<std::size_t, 3> sizes = {768, 102'400, 1 << 20};
  // How many blocks a thread takes and frees on one raw stream, as it starts.
  int raw_run = 0;
  // Whether the program's own waits bypass a subclass of the simulator.
  bool plain_waits = false;
};

// Those that count calls to the device are lower bounds, with several threads.
struct Outcome {
  int allocations = 0;
  int stitched = 0;        // Blocks that lay in a view.
  int views_reused = 0;    // Those of them for which nothing was mapped.
  int unmarked_frees = 0;  // On a raw stream, with no event recorded.
  int handles_reissued = 0;
  int out_of_memory = 0;
  int driver_errors = 0;
  std::string surprises;  // Anything else that went wrong.
};

using Allocators = std::vector<cucache::CuMemoryAllocator*>;

// Frees all that it allocates. The allocators have the same options, and follow
// the current device. The program's own calls survive one failure.
Outcome Run(const Workload& workload, cucache::Simulator& sim,
            const Allocators& allocators);

}  // namespace hazards
