// A random program that keeps its side of docs/streams.md and no more: it never
// orders what the allocator promises to.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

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
  // The program's own cudaStreamWaitEvent, if not the simulator's.
  std::function<cucache::Status(int, cucache::StreamHandle,
                                cucache::EventHandle)>
      wait_event;
};

struct Outcome {
  int allocations = 0;
  int out_of_memory = 0;
  int driver_errors = 0;
  std::string surprises;  // Anything else that went wrong.
};

// Frees all that it allocates. The allocator follows the current device. The
// program's own calls survive one failure.
Outcome Run(const Workload& workload, cucache::Simulator& sim,
            cucache::CuMemoryAllocator& allocator);

}  // namespace hazards
