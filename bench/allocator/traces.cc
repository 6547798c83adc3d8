// Traces and the hot pair.
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <optional>
#include <system_error>

#include "bench/allocator/allocators.h"
#include "bench/allocator/benchmarks.h"
#include "tools/standin/standin.h"

// tools/race has callgrind count the instructions in each call of this.
extern "C" [[gnu::noinline]] void cucache_bench_timed(bench::Pass& pass) {
  pass.MustAdvance();
  benchmark::ClobberMemory();  // Rules out a tail call.
}

namespace bench {
namespace {

using benchmark::State;

std::size_t FreeBytes() {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  Check(cudaMemGetInfo(&free_bytes, &total_bytes));
  return free_bytes;
}

// Nothing counts for us on a GPU, so it is asked after every allocation.
std::size_t PeakHeldOnGpu(Pass& pass, const Workload& workload) {
  const std::size_t before = FreeBytes();
  std::size_t least = before;
  for (const Op& op : workload.ops) {
    pass.MustAdvance(1);
    if (op.rows != 0) least = std::min(least, FreeBytes());
  }
  return before - least;
}

// An untimed pass. It also warms the stand-in, whose first sight of each size
// is slow, so that no contestant is charged for that.
void Count(State& state, const Entry& entry, const Workload& workload) {
  Pass pass(entry, workload);
  std::size_t held = 0;
  if (Simulated()) {
    const CallCounter calls;
    pass.MustAdvance();
    calls.Report(state, workload.ops.size());
    state.counters["driver_calls"] = standin::Device().DriverCalls();
    held = standin::Device().PeakHeldBytes();
  } else {
    held = PeakHeldOnGpu(pass, workload);
  }
  state.counters["ops"] = workload.ops.size();
  state.counters["held/live"] =
      static_cast<double>(held) / workload.peak_live_bytes;
}

void TimeTrace(State& state, const Entry& entry, const Workload& workload) {
  ResetDevice(workload.capacity);
  StockAddresses();
  Count(state, entry, workload);
  std::optional<Pass> pass;
  for ([[maybe_unused]] auto iteration : state) {
    state.PauseTiming();
    pass.emplace(entry, workload);
    state.ResumeTiming();
    cucache_bench_timed(*pass);
  }
  ReportTime(state, workload.ops.size());
}

bool Fits(const Entry& entry, const Workload& workload, std::size_t capacity) {
  // PyTorch needs this much to tidy up after a failure.
  const std::size_t total = std::max<std::size_t>(capacity, 32 << 20);
  ResetDevice(total);
  standin::Device().SetExternalUse(0, total - capacity);
  try {
    Pass pass(entry, workload);
    const bool fits = pass.Advance();
    standin::Device().SetExternalUse(0, 0);
    return fits;
  } catch (const std::bad_alloc&) {
    return false;  // It takes memory when it is constructed.
  }
}

// Bisects to 0.5%. Success need not be monotonic in the capacity, so the result
// is one that was seen to fit, with one that did not just below it.
std::size_t MinCapacity(const Entry& entry, const Workload& workload) {
  const auto fits =
      std::bind_front(Fits, std::cref(entry), std::cref(workload));
  // The same trials as `cucache replay --min-capacity`, so that both agree.
  std::size_t low = workload.peak_live_bytes - 1;
  std::size_t high = workload.peak_live_bytes + workload.peak_live_bytes / 4;
  if (!fits(high)) {
    low = high;
    ResetDevice(workload.capacity);
    Pass(entry, workload).MustAdvance();
    high = std::max(standin::Device().PeakHeldBytes(), low + 1);
    while (!fits(high)) low = std::exchange(high, 2 * high);
  }
  while (high - low > low / 200) {
    const std::size_t middle = low + (high - low) / 2;
    (fits(middle) ? high : low) = middle;
  }
  return high;
}

void FindCapacity(State& state, const Entry& entry, const Workload& workload) {
  for ([[maybe_unused]] auto iteration : state) {
    state.counters["min_capacity/live"] =
        static_cast<double>(MinCapacity(entry, workload)) /
        workload.peak_live_bytes;
  }
}

void TimePairs(State& state, const Entry& entry, std::size_t bytes) {
  const std::size_t batch = Simulated() ? 1000 : 10;
  const std::unique_ptr<Contestant> contestant = entry.make();
  contestant->Pairs(bytes, batch);
  const CallCounter calls;
  while (state.KeepRunningBatch(batch)) contestant->Pairs(bytes, batch);
  calls.Report(state, 2.0 * state.iterations());
  ReportTime(state, 2);
}

class ScratchFile {
 public:
  ScratchFile()
      : path_(std::filesystem::temp_directory_path() / "cucache-XXXXXX") {
    const int file = mkstemp(path_.data());
    if (file < 0) throw std::system_error(errno, std::system_category(), path_);
    close(file);
  }
  ~ScratchFile() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

void TimeRecording(State& state, bool on, const Workload& workload) {
  const ScratchFile file;
  cucache::CuAllocatorOptions options = Cucache::Options();
  if (on) options.trace = file.path();
  TimeTrace(state, Enter<Cucache>("", options), workload);
  state.counters["file_bytes"] = std::filesystem::file_size(file.path());
}

// Over the stand-in nothing blocks, so CPU time is the same and is steadier.
void ChooseClock(benchmark::internal::Benchmark* added) {
  if (!Simulated()) added->UseRealTime();
}

}  // namespace

void AddRace(const std::vector<Entry>& entries,
             const std::vector<Workload>& workloads) {
  for (const Workload& workload : workloads) {
    for (const Entry& entry : entries) {
      ChooseClock(
          Add("trace/" + workload.name + "/" + entry.name, [&](State& state) {
            TimeTrace(state, entry, workload);
          })->Unit(benchmark::kMillisecond));
    }
  }
  for (const std::size_t bytes : {256, 4 << 10, 1 << 20, 1 << 30}) {
    for (const Entry& entry : entries) {
      ChooseClock(Add(
          "pair/" + std::to_string(bytes) + "/" + entry.name,
          [&entry, bytes](State& state) { TimePairs(state, entry, bytes); }));
    }
  }
  if (!Simulated()) return;
  for (const Workload& workload : workloads) {
    for (const Entry& entry : entries) {
      Add("capacity/" + workload.name + "/" + entry.name,
          [&](State& state) { FindCapacity(state, entry, workload); })
          ->Iterations(1)
          ->Unit(benchmark::kMillisecond);
    }
  }
}

void AddRecording(const std::vector<Workload>& workloads) {
  for (const Workload& workload : workloads) {
    for (const bool on : {false, true}) {
      Add("recording/" + workload.name + (on ? "/on" : "/off"),
          [&workload, on](State& state) { TimeRecording(state, on, workload); })
          ->MeasureProcessCPUTime()
          ->Unit(benchmark::kMillisecond);
    }
  }
}

}  // namespace bench
