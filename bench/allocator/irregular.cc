// The workloads on which an allocator may run out of memory and must go on: the
// generated ones, and traces with their own threads on a device of fixed size.
#include <algorithm>
#include <stdexcept>

#include "bench/allocator/benchmarks.h"
#include "bench/allocator/pass.h"
#include "bench/workloads/busy_device.h"
#include "bench/workloads/generated.h"
#include "tools/standin/standin.h"

namespace bench {
namespace {

using benchmark::State;

// Replays the operations from `begin` to `end`, and counts the failures.
std::size_t Endure(Pass& pass, const Workload& workload, BusyDevice& busy,
                   std::size_t begin, std::size_t end) {
  if (workload.lag.batch_ops == 0) return pass.AdvanceRegardless(end - begin);
  std::size_t failures = 0;
  for (const Op& op : std::span(workload.ops).subspan(begin, end - begin)) {
    busy.Before(op, pass.block(op));
    failures += pass.AdvanceRegardless(1);
  }
  return failures;
}

// The calls and the time are those of the second half.
void MeasureIrregular(State& state, const Entry& entry,
                      const Workload& workload) {
  const bool idle = workload.lag.batch_ops == 0;
  ResetDevice(workload.capacity, 1, !idle);
  if (idle) StockAddresses();
  cucache::Simulator& device = standin::Device();
  Pass pass(entry, workload);
  BusyDevice busy(device, workload.lag, pass.streams());
  const std::size_t ops = workload.ops.size();
  const std::size_t half = ops / 2;
  std::size_t failures = Endure(pass, workload, busy, 0, half);
  const CallCounter calls;
  for ([[maybe_unused]] auto iteration : state) {
    failures += Endure(pass, workload, busy, half, ops);
  }
  calls.Report(state, ops - half);
  // A busy device's checks would be charged to whoever calls CUDA most.
  if (idle && workload.turns.size() <= 1) ReportTime(state, ops - half);
  state.counters["failures"] = failures;
  ReportHeld(state, device.PeakHeldBytes(), workload.peak_live_bytes);
  if (!device.Violations().empty()) {
    throw std::runtime_error(device.Violations()[0].message);
  }
}

}  // namespace

void AddIrregular(const std::vector<Entry>& entries,
                  const std::vector<Workload>& traces, std::size_t max_ops) {
  const auto add = [&](const std::string& name, auto workload) {
    for (const Entry& entry : entries) {
      Add(name + "/" + entry.name,
          [&entry, workload](State& state) {
            MeasureIrregular(state, entry, workload());
          })
          ->Iterations(1)
          ->Unit(benchmark::kMillisecond);
    }
  };
  Recipe recipe;
  recipe.blocks = std::min(recipe.blocks, max_ops / 2 + 1);
  for (const std::string& name : GeneratedNames()) {
    if (name == "pipeline") continue;  // The contestants take no pinned memory.
    add("generated/" + name, [=] { return Generate(name, recipe); });
  }
  for (const Workload& trace : traces) {
    add("as-recorded/" + trace.name, [&trace] { return trace; });
  }
}

}  // namespace bench
