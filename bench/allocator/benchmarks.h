// Each adds a family of benchmarks, and keeps references to its arguments.
#pragma once

#include <vector>

#include "bench/allocator/workload.h"

namespace bench {

// trace/, capacity/ and pair/: the race, for every contestant.
void AddRace(const std::vector<Entry>& entries,
             const std::vector<Workload>& workloads);
// recording/: the cost of the `trace` option.
void AddRecording(const std::vector<Workload>& workloads);
// form/ and threads/.
void AddStreams();
// live/: a thousand live blocks, and a million.
void AddLiveBlocks();

}  // namespace bench
