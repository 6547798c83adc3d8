// What cucache holds and calls while it serves a workload on the simulator.
#pragma once

#include <optional>

#include "bench/workloads/workload.h"
#include "cucache/options.h"

namespace bench {

// How the calls name the workload's streams.
enum class Way {
  kLegacy,      // The first is the legacy stream, and the rest are Streams.
  kStream,      // Each is a cucache::Stream.
  kRaw,         // Each is a cudaStream_t.
  kDeferred,    // StreamRef::Deferred().
  kStreamless,  // They name none.
};

struct Trial {
  cucache::CuAllocatorOptions options;
  Way way = Way::kLegacy;
  // With several, one small block stays live throughout.
  std::size_t passes = 1;
  std::optional<std::uint64_t> jitter_seed;  // Sizes move afresh in each pass.
  bool models_step = false;
};

struct PassFigures {
  std::size_t live_bytes = 0;  // The peak, in this pass or an earlier one.
  std::size_t plain_bytes = 0;
  std::size_t held_bytes = 0;  // The peak, in this pass.
  std::uint64_t driver_calls = 0;
  std::uint64_t stalls = 0;
  std::uint64_t waits = 0;
  std::uint64_t frees = 0;
};

struct Figures {
  PassFigures first;
  PassFigures last;
  std::uint64_t failures = 0;
  // Priced, in the last pass, or in the second half of the only one.
  double warm_ns_a_block = 0;
  double worst_call_ns = 0;  // The price of its calls that moved memory.
  double step = 0;  // Of the last pass, with sized kernels and no host time.
};

// Throws if the simulator saw a block handed out while it was in use.
Figures Measure(const Workload& workload, const Trial& trial);
// On which the first pass completes; 0 if there is none.
std::size_t FindSmallestDevice(const Workload& workload, const Trial& trial);

}  // namespace bench
