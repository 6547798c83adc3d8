#include "bench/allocator/forms.h"

#include <algorithm>
#include <random>
#include <unordered_map>

#include "trace/trace.h"

namespace bench {
namespace {

constexpr int kPoolThreads = 8;
constexpr int kJitterPasses = 5;
constexpr double kJitter = 0.1;

std::size_t LiveBytes(const Op& op) {
  return cucache::trace::LiveBytes(op.row_bytes, op.rows);
}

// The bytes that are live after each operation, where `size` measures a block.
template <typename Size>
std::vector<std::size_t> LiveCurve(const Workload& workload, Size size) {
  std::vector<std::size_t> sizes(workload.slots);
  std::vector<std::size_t> curve;
  curve.reserve(workload.ops.size());
  std::size_t live = 0;
  for (const Op& op : workload.ops) {
    live -= sizes[op.slot];
    sizes[op.slot] = op.rows == 0 ? 0 : size(op);
    curve.push_back(live += sizes[op.slot]);
  }
  return curve;
}

// Cuts the workload at each crest and trough of its live bytes, so that the
// even turns rise and the odd ones fall. An extreme counts once the curve has
// moved back from it by more than a tenth of the peak.
std::vector<Turn> HalfSteps(const Workload& workload) {
  const std::vector<std::size_t> curve =
      LiveCurve(workload, [](const Op& op) { return op.row_bytes * op.rows; });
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

Workload Jittered(const Workload& workload) {
  Workload result = Closed(workload);
  const std::vector<Op> one_pass = std::exchange(result.ops, {});
  std::mt19937 random(1);
  std::uniform_real_distribution factor(1 - kJitter, 1 + kJitter);
  std::vector<std::size_t> bytes_in_slot(result.slots);
  for (int pass = 0; pass < kJitterPasses; ++pass) {
    std::unordered_map<std::size_t, std::size_t> moved;
    for (Op op : one_pass) {
      if (op.rows != 0) {
        std::size_t& row = moved[op.row_bytes];
        if (row == 0) row = std::max(1.0, op.row_bytes * factor(random));
        op.row_bytes = row;
        bytes_in_slot[op.slot] = op.rows > 1 ? LiveBytes(op) : row;
      }
      op.bytes = bytes_in_slot[op.slot];
      result.ops.push_back(op);
    }
  }
  result.peak_live_bytes = std::ranges::max(LiveCurve(result, LiveBytes));
  return result;
}

}  // namespace bench
