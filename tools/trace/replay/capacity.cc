#include "trace/replay/capacity.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "cucache/simulator.h"

namespace cucache::trace {
namespace {

// Gives the least size that fits, to one part in `parts`. `enough` is not
// tried.
std::size_t Bisect(const Trace& trace, const ReplayOptions& options,
                   std::size_t too_small, std::size_t enough,
                   std::size_t parts) {
  while (enough - too_small > std::max<std::size_t>(too_small / parts, 1)) {
    const std::size_t middle = too_small + (enough - too_small) / 2;
    (Fits(trace, options, middle) ? enough : too_small) = middle;
  }
  return enough;
}

// At most what graphs keep of the blocks that have been freed.
std::size_t MostInGraphs(const Trace& trace) {
  constexpr std::size_t kBeyondAnyDevice = std::size_t{1} << 40;
  std::size_t bytes = 0;
  if (!trace.has_graphs) return bytes;
  for (const Event& event : trace.events) {
    if (event.op != Op::kFree) continue;
    bytes = std::min(bytes + event.live_bytes(), kBeyondAnyDevice);
  }
  return bytes;
}

}  // namespace

std::size_t MostLiveOnADevice(const Trace& trace) {
  std::size_t live = 0;
  for (const TracePool& pool : trace.pools) {
    if (pool.kind == MemoryKind::kDevice) {
      live = std::max<std::size_t>(live, pool.peak_live_bytes);
    }
  }
  return live;
}

void MakeRoom(const Trace& trace, ReplayOptions& options) {
  const std::size_t roomy =
      2 * (MostLiveOnADevice(trace) + MostInGraphs(trace));
  if (options.capacity == 0 && roomy > SimulatorOptions().capacity) {
    options.capacity = std::bit_ceil(roomy);
  }
}

std::size_t RecordedDeviceBytes(const Trace& trace) {
  return std::ranges::max_element(trace.pools, {}, &TracePool::device_bytes)
      ->device_bytes;
}

bool ChooseDevice(const Trace& trace, ReplayOptions& options) {
  const CuAllocatorOptions& allocator = options.allocator;
  if (options.capacity != 0 || allocator.backend == Backend::kCuda) return true;
  const std::size_t own = RecordedDeviceBytes(trace);
  ReplayOptions as_recorded = options;
  as_recorded.capacity = own;
  as_recorded.with_limits = allocator.limit == 0 && allocator.limit_share == 0;
  // Under a limit of the user's, a failure is an answer.
  if (own != 0 && (!as_recorded.with_limits || Fits(trace, as_recorded, own))) {
    options = as_recorded;
    return true;
  }
  MakeRoom(trace, options);
  return own == 0;
}

bool Fits(const Trace& trace, const ReplayOptions& options,
          std::size_t capacity) {
  if (capacity < MostLiveOnADevice(trace)) return false;
  const SilentStderr silence;
  ReplayOptions trial = ForTrial(options);
  trial.capacity = capacity;
  if (options.progress) {
    trial.progress = [&](std::string_view, double share) {
      options.progress("trying " + FormatBytes(capacity), share);
    };
  }
  try {
    Replay(trace, trial);
    return true;
  } catch (const OutOfMemory&) {
    return false;
  }
}

std::size_t MinCapacity(const Trace& trace, const ReplayOptions& options) {
  const std::size_t live = MostLiveOnADevice(trace);
  if (live == 0) return 0;
  std::size_t too_small = live - 1;
  std::size_t enough = live + live / 4;
  if (!Fits(trace, options, enough)) {
    // What it holds with room to spare is enough; a failure here is final.
    const SilentStderr silence;
    ReplayOptions roomy = ForTrial(options);
    roomy.capacity =
        std::max(SimulatorOptions().capacity, 64 * live + MostInGraphs(trace));
    too_small = enough;
    enough = std::max(Replay(trace, roomy).peak_held_bytes, too_small + 1);
    while (!Fits(trace, options, enough)) {
      too_small = std::exchange(enough, 2 * enough);
    }
  }
  // Placement changes with the room, so a smaller device may fit where a larger
  // one did not.
  while (true) {
    enough = Bisect(trace, options, too_small, enough, 200);
    const std::size_t less = enough * 49 / 50;
    if (!Fits(trace, options, less)) return enough;
    too_small = live - 1;
    enough = less;
  }
}

std::size_t RoughCapacity(const Trace& trace, const ReplayOptions& options,
                          std::size_t held) {
  const std::size_t live = MostLiveOnADevice(trace);
  if (live == 0) return 0;
  held = std::max(held, live);
  const std::size_t least = Bisect(trace, options, live - 1, held, 50);
  return least != held || Fits(trace, options, held)
             ? least
             : MinCapacity(trace, options);
}

}  // namespace cucache::trace
