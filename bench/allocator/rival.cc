// cudaMallocAsync beside cucache, for the summary of tools/gpu-check. The
// driver's pool exists only on a GPU, so the race cannot simulate it.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "bench/allocator/benchmarks.h"
#include "bench/allocator/built_in_peers.h"
#include "bench/allocator/pass.h"
#include "bench/allocator/ways_in.h"
#include "bench/workloads/forms.h"

namespace bench {
namespace {

// Memory in a first pass, and time in a second.
std::string DescribeTwoPasses(const Entry& entry, const Workload& workload) {
  ResetDevice(workload.capacity);
  Pass pass(entry, workload);
  const std::optional<std::size_t> held = PollPeakHeld(pass, workload);
  if (!held) return "does not fit";
  pass.Rewind();
  const auto start = std::chrono::steady_clock::now();
  if (!pass.Advance()) return "does not fit twice";
  const std::chrono::duration<double, std::nano> time =
      std::chrono::steady_clock::now() - start;
  return fmt::format("{:.3f}, {:.0f} ns",
                     static_cast<double>(*held) / workload.peak_live_bytes,
                     time.count() / workload.ops.size());
}

}  // namespace

void PrintRivalry(const std::vector<Workload>& workloads) {
  const Entry entries[] = {
      Enter<MallocAsync>("cudaMallocAsync"),
      EnterOnStream("segments", DefaultOptions()),
      EnterOnStream("mapped", DefaultOptions(cucache::Source::kMapped))};
  fmt::print("result: held / live, and the time of a warm call ({})\n",
             Simulated() ? "simulated, where cudaMallocAsync has no pool"
                         : DeviceName());
  for (const Workload& workload : workloads) {
    const Workload closed = Closed(OnOneThread(workload));
    std::vector<std::string> cells;
    for (const Entry& entry : entries) {
      cells.push_back(entry.name + " " + DescribeTwoPasses(entry, closed));
    }
    fmt::print("result: {}: {}\n", workload.name, fmt::join(cells, "; "));
    std::fflush(stdout);
  }
}

}  // namespace bench
