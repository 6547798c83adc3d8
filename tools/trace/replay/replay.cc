#include "trace/replay/replay.h"

#include <algorithm>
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
  int devices = 1;
  for (const TracePool& pool : trace.pools) {
    devices = std::max(devices, pool.device + 1);
  }
  return std::make_shared<SimulatedDevice>(devices, options.capacity);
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

CuAllocatorOptions OnDevice(const ReplayOptions& replay,
                            const std::shared_ptr<Driver>& driver, int device) {
  CuAllocatorOptions options = replay.allocator;
  if (replay.as_recorded && options.trace.empty()) options.trace = "/dev/null";
  options.driver = driver;
  options.device = device;
  return options;
}

double PerEvent(double total, const Trace& trace) {
  return total / std::max<std::size_t>(trace.events.size(), 1);
}

}  // namespace

Replayer::Replayer(const Trace& trace, const ReplayOptions& options)
    : Replayer(trace, options, MakeDriver(trace, options)) {}

Replayer::Replayer(const Trace& trace, const ReplayOptions& options,
                   const std::shared_ptr<Driver>& driver)
    : trace_(trace),
      options_(options),
      devices_(ChooseDevices(trace, *driver)),
      allocator_(OnDevice(options, driver, devices_.at(0))),
      player_(trace, allocator_, devices_, options.with_tags,
              options.with_limits) {}

CuAllocatorStats Replayer::Stats(std::size_t pool) const {
  return allocator_.GetStats(devices_[pool], trace_.pools[pool].kind);
}

CallCosts Replayer::Costs() const {
  const auto* simulator =
      dynamic_cast<const Simulator*>(allocator_.driver().get());
  return simulator != nullptr ? simulator->Costs() : CallCosts();
}

ReplayResult Replayer::Run(const Player::Pause& pause) {
  for (std::uint64_t pass = 0; pass < options_.repeat; ++pass) {
    PlayPass(pass, pass == 0 ? pause : nullptr);
  }
  ReplayResult result = ResultSoFar();
  result.passes = passes_;
  return result;
}

ReplayResult Replayer::ResultSoFar() const {
  ReplayResult result;
  Driver& driver = *allocator_.driver();
  DeviceInfo info;
  driver.Check(driver.GetDeviceInfo(devices_[0], &info), "describe the device");
  result.backend = driver.backend();
  result.device_name = info.name;
  result.capacity_bytes = info.total_bytes;
  for (std::size_t pool = 0; pool < trace_.pools.size(); ++pool) {
    const CuAllocatorStats& stats = result.pools.emplace_back(Stats(pool));
    result.peak_held_bytes += stats.peak_held_bytes;
    result.driver_calls += stats.driver_calls;
  }
  result.ns_per_op = PerEvent(player_.time().count(), trace_) / options_.repeat;
  return result;
}

void Replayer::PlayPass(std::uint64_t pass, const Player::Pause& pause) {
  const std::chrono::nanoseconds time_before = player_.time();
  CallCosts costs_before;
  std::size_t wanted = pause ? 0 : kNever;
  player_.Play([&](std::size_t played) {
    // By now the last pass's leftovers are freed, which is no part of this one.
    if (played == 0) costs_before = Costs();
    if (played == wanted) wanted = pause(played);
    if (!options_.progress) return wanted;
    options_.progress("replaying",
                      (pass + PerEvent(played, trace_)) / options_.repeat);
    return std::min(wanted, played + kEventsBetweenProgress);
  });
  const CallCosts costs = Costs() - costs_before;
  const ReplayResult now = ResultSoFar();
  ReplayResult::Pass& figures = passes_.emplace_back();
  figures.driver_calls =
      now.driver_calls - std::exchange(driver_calls_, now.driver_calls);
  figures.peak_held_bytes = now.peak_held_bytes;
  if (now.backend != Backend::kSim) return;
  figures.stalls = costs.stalls();
  figures.priced_ns_per_op = PerEvent(
      (player_.time() - time_before).count() + costs.priced_ns(), trace_);
}

std::string DescribeDevice(const ReplayResult& result) {
  return (result.backend == Backend::kSim ? "a simulated device"
                                          : Printable(result.device_name)) +
         " of " + FormatBytes(result.capacity_bytes);
}

ReplayOptions ForTrial(ReplayOptions options) {
  options.allocator.backend = Backend::kSim;
  options.allocator.driver = nullptr;
  options.allocator.report.clear();
  options.allocator.trace.clear();
  options.with_tags = false;
  return options;
}

}  // namespace cucache::trace
