// The contestants, and the families of benchmarks.
#pragma once

#include <string>
#include <vector>

#include "bench/allocator/contestant.h"
#include "bench/workloads/workload.h"

namespace bench {

// The built-in ones, and those of each peer's module.
std::vector<Entry> Contestants(const std::vector<std::string>& modules);

// Each of these adds benchmarks, and keeps references to its arguments.

// trace/, warm/, jitter/, step/ and pair/: the timed part of the race.
void AddTimes(const std::vector<Entry>& entries,
              const std::vector<Workload>& workloads);
// capacity/, nearly-full/ and a family for each form of a trace. They need the
// stand-in.
void AddMemory(const std::vector<Entry>& entries,
               const std::vector<Workload>& workloads);
// generated/ and as-recorded/. They need the stand-in.
void AddIrregular(const std::vector<Entry>& entries,
                  const std::vector<Workload>& traces, std::size_t max_ops);
// recording/: the cost of the `trace` option.
void AddRecording(const std::vector<Workload>& workloads);
// form/ and threads/.
void AddStreams();
// live/: a thousand live blocks, and a million.
void AddLiveBlocks();

// Prints the memory and time of cudaMallocAsync and of cucache.
void PrintRivalry(const std::vector<Workload>& workloads);

}  // namespace bench
