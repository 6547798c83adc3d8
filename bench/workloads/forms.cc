#include "bench/workloads/forms.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "bench/workloads/dice.h"
#include "trace/trace.h"

namespace bench {
namespace {

constexpr int kPoolThreads = 8;
constexpr double kJitter = 0.1;

// The bytes that are live after each operation.
std::vector<std::size_t> LiveCurve(const Workload& workload) {
  std::vector<std::size_t> curve;
  curve.reserve(workload.ops.size());
  std::size_t live = 0;
  for (const Op& op : workload.ops) {
    curve.push_back(live += op.rows == 0 ? -op.bytes : op.bytes);
  }
  return curve;
}

// Multiplies each distinct size by a `factor()` of its own.
template <typename Factor>
Workload Rescaled(Workload workload, Factor factor) {
  std::unordered_map<std::size_t, std::size_t> moved;
  std::vector<std::size_t> bytes_in_slot(workload.slots);
  for (Op& op : workload.ops) {
    if (op.rows != 0) {
      std::size_t& row = moved[op.row_bytes];
      if (row == 0) row = std::max(1.0, op.row_bytes * factor());
      op.row_bytes = row;
      bytes_in_slot[op.slot] =
          op.rows > 1 ? cucache::trace::LiveBytes(row, op.rows) : row;
    }
    op.bytes = bytes_in_slot[op.slot];
  }
  workload.peak_live_bytes = PeakLiveBytes(workload);
  return workload;
}

// Cuts the workload at each crest and trough of its live bytes, so that the
// even turns rise and the odd ones fall. An extreme counts once the curve has
// moved back from it by more than a tenth of the peak.
std::vector<Turn> HalfSteps(const Workload& workload) {
  const std::vector<std::size_t> curve = LiveCurve(workload);
  const std::size_t swing = std::ranges::max(curve) / 10;
  std::vector<Turn> halves;
  std::size_t extreme = 0;
  for (std::size_t i = 0; i < curve.size(); ++i) {
    const bool rising = halves.size() % 2 == 0;
    const auto [low, high] = std::minmax(curve[i], curve[extreme]);
    if (rising ? curve[i] > low : curve[i] < high) {
      extreme = i;
    } else if (high - low > swing) {
      halves.push_back({.end = std::exchange(extreme, i)});
    }
  }
  halves.push_back({.end = curve.size()});
  return halves;
}

}  // namespace

Workload OnOneThread(Workload workload) {
  workload.turns.clear();
  return workload;
}

Workload Touched(Workload workload) {
  const Op take = {.bytes = 256, .row_bytes = 256, .rows = 1};
  workload.ops.insert(workload.ops.begin(), {take, {.bytes = take.bytes}});
  workload.turns = {{.end = 2, .thread = 1}};
  return workload;
}

Workload Backward(Workload workload) {
  workload.turns = HalfSteps(workload);
  for (int half = 0; Turn & turn : workload.turns) turn.thread = half++ % 2;
  return workload;
}

Workload Pooled(Workload workload) {
  workload.turns = HalfSteps(workload);
  for (int half = 0; Turn & turn : workload.turns) {
    turn.thread = half++ / 2 % kPoolThreads;
  }
  return workload;
}

Workload Resized(Workload workload, double factor) {
  return Rescaled(std::move(workload), [=] { return factor; });
}

Workload Jittered(Workload workload, std::uint64_t seed, std::size_t pass) {
  Dice dice((seed << 32) + pass);
  return Rescaled(std::move(workload),
                  [&] { return dice.Uniform(1 - kJitter, 1 + kJitter); });
}

}  // namespace bench
