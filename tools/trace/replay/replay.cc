#include "trace/replay/replay.h"

#include <algorithm>
#include <bit>
#include <iostream>
#include <limits>
#include <set>
#include <utility>

#include "cucache/simulator.h"
#include "trace/text.h"

namespace cucache::trace {
namespace {

constexpr std::size_t kNever = std::numeric_limits<std::size_t>::max();
constexpr std::size_t kEventsBetweenProgress = 65536;

std::shared_ptr<Driver> MakeDriver(const Trace& trace,
                                   const ReplayOptions& options) {
  if (options.allocator.driver) return options.allocator.driver;
  if (options.allocator.backend == Backend::kCuda) {
    return GetDriver(Backend::kCuda);
  }
  SimulatorOptions simulated;
  simulated.checked = false;
  if (options.capacity != 0) simulated.capacity = options.capacity;
  for (const TracePool& pool : trace.pools) {
    simulated.devices = std::max(simulated.devices, pool.device + 1);
  }
  return std::make_shared<Simulator>(simulated);
}

// The trace's own numbers if the driver has them, and otherwise its first few.
std::vector<int> ChooseDevices(const Trace& trace, Driver& driver) {
  int count = 0;
  driver.Check(driver.DeviceCount(&count), "count the devices");
  std::set<int> used;
  for (const TracePool& pool : trace.pools) used.insert(pool.device);
  if (std::ssize(used) > count) {
    throw InvalidArgument(trace.name + " uses " +
                          Counted(used.size(), "device") + ", but there are " +
                          Grouped(count) +
                          "; choose one with --device, or use --backend sim");
  }
  std::vector<int> devices;
  for (const TracePool& pool : trace.pools) {
    const auto rank = std::distance(used.begin(), used.find(pool.device));
    devices.push_back(*used.rbegin() < count ? pool.device
                                             : static_cast<int>(rank));
  }
  return devices;
}

CuAllocatorOptions OnDevice(CuAllocatorOptions options,
                            const std::shared_ptr<Driver>& driver, int device) {
  options.driver = driver;
  options.device = device;
  return options;
}

std::size_t MostLiveOnADevice(const Trace& trace) {
  std::size_t live = 0;
  for (const TracePool& pool : trace.pools) {
    if (pool.kind == MemoryKind::kDevice) {
      live = std::max<std::size_t>(live, pool.peak_live_bytes);
    }
  }
  return live;
}

// The allocator warns as it nears exhaustion, which is what a search is for.
class SilentStderr {
 public:
  SilentStderr() = default;
  SilentStderr(const SilentStderr&) = delete;
  SilentStderr& operator=(const SilentStderr&) = delete;
  ~SilentStderr() { std::cerr.rdbuf(saved_); }

 private:
  std::streambuf* saved_ = std::cerr.rdbuf(nullptr);
};

}  // namespace

Replayer::Replayer(const Trace& trace, const ReplayOptions& options)
    : Replayer(trace, options, MakeDriver(trace, options)) {}

Replayer::Replayer(const Trace& trace, const ReplayOptions& options,
                   const std::shared_ptr<Driver>& driver)
    : trace_(trace),
      options_(options),
      devices_(ChooseDevices(trace, *driver)),
      allocator_(OnDevice(options.allocator, driver, devices_.at(0))),
      player_(trace, allocator_, devices_) {}

CuAllocatorStats Replayer::Stats(std::size_t pool) const {
  return allocator_.GetStats(devices_[pool], trace_.pools[pool].kind);
}

ReplayResult Replayer::Run(const Player::Pause& pause) {
  ReplayResult result;
  Driver& driver = *allocator_.driver();
  DeviceInfo info;
  driver.Check(driver.GetDeviceInfo(devices_[0], &info), "describe the device");
  result.backend = driver.backend();
  result.device_name = info.name;
  result.capacity_bytes = info.total_bytes;

  for (std::uint64_t pass = 0; pass < options_.repeat; ++pass) {
    PlayPass(pass, pass == 0 ? pause : nullptr);
    const std::uint64_t earlier_calls = std::exchange(result.driver_calls, 0);
    result.peak_held_bytes = 0;
    for (const CuAllocatorStats& stats : allocator_.GetAllStats()) {
      result.peak_held_bytes += stats.peak_held_bytes;
      result.driver_calls += stats.driver_calls;
    }
    result.passes.push_back(
        {result.driver_calls - earlier_calls, result.peak_held_bytes});
  }
  for (std::size_t pool = 0; pool < trace_.pools.size(); ++pool) {
    result.pools.push_back(Stats(pool));
  }
  result.ns_per_op =
      static_cast<double>(player_.time().count()) /
      static_cast<double>(trace_.events.size() * options_.repeat);
  return result;
}

void Replayer::PlayPass(std::uint64_t pass, const Player::Pause& pause) {
  std::size_t wanted = pause ? 0 : kNever;
  player_.Play([&](std::size_t played) {
    if (played == wanted) wanted = pause(played);
    if (!options_.progress) return wanted;
    const double share = static_cast<double>(played) / trace_.events.size();
    options_.progress("replaying", (pass + share) / options_.repeat);
    return std::min(wanted, played + kEventsBetweenProgress);
  });
}

std::string DescribeDevice(const ReplayResult& result) {
  return (result.backend == Backend::kSim ? "a simulated device"
                                          : Printable(result.device_name)) +
         " of " + FormatBytes(result.capacity_bytes);
}

void MakeRoom(const Trace& trace, ReplayOptions& options) {
  const std::size_t roomy = 2 * MostLiveOnADevice(trace);
  if (options.capacity == 0 && roomy > SimulatorOptions().capacity) {
    options.capacity = std::bit_ceil(roomy);
  }
}

ReplayOptions ForTrial(ReplayOptions options) {
  options.allocator.backend = Backend::kSim;
  options.allocator.driver = nullptr;
  options.allocator.report.clear();
  options.allocator.trace.clear();
  return options;
}

std::size_t MinCapacity(const Trace& trace, const ReplayOptions& options) {
  const SilentStderr silence;
  ReplayOptions trial = ForTrial(options);
  if (options.progress) {
    trial.progress = [&](std::string_view, double share) {
      options.progress("trying " + FormatBytes(trial.capacity), share);
    };
  }
  const auto fits = [&](std::size_t capacity) {
    trial.capacity = capacity;
    try {
      Replay(trace, trial);
      return true;
    } catch (const OutOfMemory&) {
      return false;
    }
  };

  const std::size_t live = MostLiveOnADevice(trace);
  if (live == 0) return 0;
  std::size_t too_small = live - 1;
  std::size_t enough = live + live / 4;
  if (!fits(enough)) {
    // What it holds with room to spare is enough; a failure here is final.
    too_small = enough;
    trial.capacity = std::max(SimulatorOptions().capacity, 64 * live);
    enough = std::max(Replay(trace, trial).peak_held_bytes, too_small + 1);
    while (!fits(enough)) too_small = std::exchange(enough, 2 * enough);
  }
  while (enough - too_small > std::max<std::size_t>(too_small / 200, 1)) {
    const std::size_t middle = too_small + (enough - too_small) / 2;
    (fits(middle) ? enough : too_small) = middle;
  }
  return enough;
}

}  // namespace cucache::trace
