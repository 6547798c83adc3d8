// The timed part of the race: traces, from empty and warm, the step that they
// would make, and the hot pair.
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <system_error>

#include "bench/allocator/benchmarks.h"
#include "bench/allocator/pass.h"
#include "bench/allocator/ways_in.h"
#include "bench/workloads/forms.h"
#include "bench/workloads/step_model.h"
#include "tools/standin/standin.h"

// tools/race has callgrind count the instructions in each call of this.
extern "C" [[gnu::noinline]] void cucache_bench_timed(bench::Pass& pass) {
  pass.MustAdvance();
  benchmark::ClobberMemory();  // Rules out a tail call.
}

namespace bench {
namespace {

using benchmark::State;

// An untimed pass. It also warms the stand-in, whose first sight of each size
// is slow, so that no contestant is charged for that.
void Count(State& state, const Entry& entry, const Workload& workload) {
  Pass pass(entry, workload);
  if (Simulated()) {
    pass.MustAdvance();
    pass.calls().Report(state, workload.ops.size());
    ReportHeld(state, standin::Device().PeakHeldBytes(),
               workload.peak_live_bytes);
  } else if (const auto held = PollPeakHeld(pass, workload)) {
    ReportHeld(state, *held, workload.peak_live_bytes);
  }
  state.counters["frees"] = std::ranges::count(workload.ops, 0U, &Op::rows);
}

void TimeTrace(State& state, const Entry& entry, const Workload& threaded) {
  const Workload workload = OnOneThread(threaded);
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

template <bool kJittered>
void TimeWarm(State& state, const Entry& entry, const Workload& workload) {
  ResetDevice(workload.capacity);
  StockAddresses();
  WarmPass warm(entry, workload, kJittered);
  const std::vector<Op>& ops = warm.workload().ops;
  const CallCounter calls;
  for ([[maybe_unused]] auto iteration : state) {
    cucache_bench_timed(warm.pass());
  }
  calls.Report(state, ops.size());
  ReportTime(state, ops.size());
  if (!Simulated()) return;
  state.counters["frees"] = std::ranges::count(ops, 0U, &Op::rows);
  ReportHeld(state, standin::Device().PeakHeldBytes(), warm.peak_live_bytes());
}

// Of the pass that jitter/ times.
void ModelStep(State& state, const Entry& entry, const Workload& workload) {
  ResetDevice(workload.capacity);
  StockAddresses();
  WarmPass warm(entry, workload, true);
  const cucache::Simulator& device = standin::Device();
  std::vector<StepModel> models(kKernels.begin(), kKernels.end());
  for ([[maybe_unused]] auto iteration : state) {
    cucache::CallCosts before = device.Costs();
    for (const Op& op : warm.workload().ops) {
      warm.pass().MustAdvance(1);
      const cucache::CallCosts after = device.Costs();
      for (StepModel& model : models) {
        model.Add(op, warm.host_ns(), after - before);
      }
      before = after;
    }
  }
  for (const StepModel& model : models) {
    state.counters[std::string("step/") + model.kernel().name] = model.Ratio();
  }
}

void TimePairs(State& state, const Entry& entry, std::size_t bytes) {
  const std::size_t batch = Simulated() ? 1000 : 10;
  Workload empty;
  empty.peak_live_bytes = bytes;
  Pass pass(entry, empty);
  Contestant& contestant = pass.contestant();
  contestant.Pairs(bytes, batch);
  const CallCounter calls;
  while (state.KeepRunningBatch(batch)) contestant.Pairs(bytes, batch);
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
  cucache::CuAllocatorOptions options = DefaultOptions();
  if (on) options.trace = file.path();
  TimeTrace(state, EnterOnStream("", options), workload);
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
      const auto add_once = [&](const std::string& family, auto measure) {
        ChooseClock(
            Add(family + workload.name + "/" + entry.name,
                [&, measure](State& state) { measure(state, entry, workload); })
                ->Iterations(1)
                ->Unit(benchmark::kMillisecond));
      };
      add_once("warm/", TimeWarm<false>);
      add_once("jitter/", TimeWarm<true>);
      if (Simulated()) add_once("step/", ModelStep);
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
