// The untimed part of the race: how small a device will do, and how threads
// and a nearly full device change what an allocator holds.
#include <algorithm>
#include <functional>

#include "bench/allocator/benchmarks.h"
#include "bench/allocator/device.h"
#include "bench/allocator/pass.h"
#include "bench/workloads/forms.h"
#include "bench/workloads/smallest_device.h"
#include "tools/standin/standin.h"

namespace bench {
namespace {

using benchmark::State;

constexpr double kNearlyFullDevice = 1.15;  // Times the peak of live bytes.
constexpr int kNearlyFullPasses = 4;

// Runs `trial` on a new pass over a device of that size, and gives its result.
template <typename Trial>
bool TryOnDevice(const Entry& entry, const Workload& workload,
                 std::size_t capacity, Trial trial) {
  // PyTorch needs this much to tidy up after a failure.
  const std::size_t total = std::max<std::size_t>(capacity, 32 << 20);
  ResetDevice(total);
  standin::Device().SetExternalUse(0, total - capacity);
  try {
    Pass pass(entry, workload);
    const bool fits = trial(pass);
    standin::Device().SetExternalUse(0, 0);
    return fits;
  } catch (const std::bad_alloc&) {
    return false;  // It takes memory when it is constructed.
  }
}

bool Fits(const Entry& entry, const Workload& workload, std::size_t capacity) {
  return TryOnDevice(entry, workload, capacity,
                     [](Pass& pass) { return pass.Advance(); });
}

void FindCapacity(State& state, const Entry& entry, const Workload& workload) {
  const std::size_t capacity = SmallestDevice(
      workload.peak_live_bytes,
      std::bind_front(Fits, std::cref(entry), std::cref(workload)));
  if (capacity == 0) return;
  state.counters["min_capacity/live"] =
      static_cast<double>(capacity) / workload.peak_live_bytes;
}

void FindHeld(State& state, const Entry& entry, const Workload& workload) {
  ResetDevice(workload.capacity);
  Pass pass(entry, workload);
  pass.MustAdvance();
  pass.calls().Report(state, workload.ops.size());
  ReportHeld(state, standin::Device().PeakHeldBytes(),
             workload.peak_live_bytes);
}

// Reports the calls of the last pass, or nothing if any pass ran out of memory.
void CountWhenNearlyFull(State& state, const Entry& entry,
                         const Workload& workload) {
  const Workload closed = Closed(workload);
  const auto capacity =
      static_cast<std::size_t>(kNearlyFullDevice * closed.peak_live_bytes);
  TryOnDevice(entry, closed, capacity, [&](Pass& pass) {
    if (!pass.KeepOneBlock()) return false;
    for (int i = 1; i < kNearlyFullPasses; ++i) {
      if (!pass.Advance()) return false;
      pass.Rewind();
    }
    const CallCounter calls;
    if (!pass.Advance()) return false;
    calls.Report(state, closed.ops.size());
    return true;
  });
}

template <Workload (*Form)(Workload)>
void MeasureThreaded(State& state, const Entry& entry,
                     const Workload& workload) {
  const Workload threaded = Form(workload);
  FindHeld(state, entry, threaded);
  FindCapacity(state, entry, threaded);
  state.counters["turns"] = threaded.turns.size();
}

}  // namespace

void AddMemory(const std::vector<Entry>& entries,
               const std::vector<Workload>& workloads) {
  using Measure = void (*)(State&, const Entry&, const Workload&);
  const std::pair<std::string, Measure> families[] = {
      {"capacity", FindCapacity},
      {"nearly-full", CountWhenNearlyFull},
      {"touched", MeasureThreaded<Touched>},
      {"backward", MeasureThreaded<Backward>},
      {"pool", MeasureThreaded<Pooled>}};
  for (const auto& family : families) {
    for (const Workload& workload : workloads) {
      for (const Entry& entry : entries) {
        Add(family.first + "/" + workload.name + "/" + entry.name,
            [&, measure = family.second](State& state) {
              while (state.KeepRunning()) measure(state, entry, workload);
            })
            ->Iterations(1)
            ->Unit(benchmark::kMillisecond);
      }
    }
  }
}

}  // namespace bench
