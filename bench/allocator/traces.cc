// The timed part of the race: traces, from empty and warm, and the hot pair.
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <system_error>

#include "bench/allocator/allocators.h"
#include "bench/allocator/benchmarks.h"
#include "bench/allocator/pass.h"
#include "tools/standin/standin.h"

// tools/race has callgrind count the instructions in each call of this.
extern "C" [[gnu::noinline]] void cucache_bench_timed(bench::Pass& pass) {
  pass.MustAdvance();
  benchmark::ClobberMemory();  // Rules out a tail call.
}

namespace bench {
namespace {

using benchmark::State;

constexpr int kWarmPass = 10;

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
  const CallCounter calls;  // Some take memory when they are constructed.
  Pass pass(entry, workload);
  std::size_t held = 0;
  if (Simulated()) {
    pass.MustAdvance();
    calls.Report(state, workload.ops.size());
    held = standin::Device().PeakHeldBytes();
  } else {
    held = PeakHeldOnGpu(pass, workload);
  }
  state.counters["frees"] = std::ranges::count(workload.ops, 0U, &Op::rows);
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

// The passes before the last are not timed.
void TimeWarm(State& state, const Entry& entry, const Workload& workload) {
  ResetDevice(workload.capacity);
  StockAddresses();
  const Workload closed = Closed(workload);
  Pass pass(entry, closed);
  for (int i = 1; i < kWarmPass; ++i) {
    pass.MustAdvance();
    pass.Rewind();
  }
  const CallCounter calls;
  for ([[maybe_unused]] auto iteration : state) cucache_bench_timed(pass);
  calls.Report(state, closed.ops.size());
  ReportTime(state, closed.ops.size());
  if (!Simulated()) return;
  state.counters["frees"] = std::ranges::count(closed.ops, 0U, &Op::rows);
  state.counters["held/live"] =
      static_cast<double>(standin::Device().PeakHeldBytes()) /
      closed.peak_live_bytes;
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

void AddTimes(const std::vector<Entry>& entries,
              const std::vector<Workload>& workloads) {
  for (const Workload& workload : workloads) {
    for (const Entry& entry : entries) {
      ChooseClock(
          Add("trace/" + workload.name + "/" + entry.name, [&](State& state) {
            TimeTrace(state, entry, workload);
          })->Unit(benchmark::kMillisecond));
      ChooseClock(Add("warm/" + workload.name + "/" + entry.name,
                      [&](State& state) { TimeWarm(state, entry, workload); })
                      ->Iterations(1)
                      ->Unit(benchmark::kMillisecond));
    }
  }
  for (const std::size_t bytes : {256, 4 << 10, 1 << 20, 1 << 30}) {
    for (const Entry& entry : entries) {
      ChooseClock(Add(
          "pair/" + std::to_string(bytes) + "/" + entry.name,
          [&entry, bytes](State& state) { TimePairs(state, entry, bytes); }));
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
