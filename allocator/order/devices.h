// An allocator's driver and devices, each looked for when it is first needed.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "cucache/options.h"
#include "order/timeline.h"

namespace cucache::detail {

// The timelines that all pools of a device share.
struct DeviceTimelines {
  std::shared_ptr<Timeline> defaults;  // Its default streams.
  std::shared_ptr<Timeline> whole;     // All its streams.
};

class Devices {
 public:
  explicit Devices(const CuAllocatorOptions& options) : options_(options) {}

  // Makes no CUDA call.
  const std::shared_ptr<Driver>& driver() {
    if (!has_driver_.load(std::memory_order_acquire)) FindDriver();
    return driver_;
  }
  // Throws DriverError if there is no usable device.
  int count() {
    const int known = count_.load(std::memory_order_acquire);
    return known != 0 ? known : Start();
  }
  // Whether the driver has been called.
  bool started() const { return started_; }
  // For after count() has succeeded. Until then the second gives 0.
  Driver& known_driver() const { return *driver_; }
  int known_count() const { return count_.load(std::memory_order_acquire); }

  int Current() { return count() == 1 ? 0 : AskCurrent(); }
  // The device of a call without a stream.
  int Serving();
  // Whether that is `device` for good, on every thread.
  bool AlwaysServing(int device);
  // `device`, or Serving() for -1. Throws InvalidArgument if there is no such.
  int Choose(int device);

  // The id of the context in which the allocator has used `device`, or 0.
  std::atomic<std::uint64_t>& ContextOf(int device) {
    return contexts_[device];
  }
  // False after a reset, and before the first use.
  bool InSameContext(int device) {
    return driver_->ContextId(device) ==
           contexts_[device].load(std::memory_order_acquire);
  }

  const DeviceTimelines& Timelines(int device) const {
    return timelines_[device];
  }
  // The timeline of all work on each device that has a context.
  std::vector<std::shared_ptr<Timeline>> InUse();
  void ListInUse(std::vector<std::shared_ptr<Timeline>>* all);
  // Waits for all of those. Returns the first failure.
  Status WaitForAll();
  // The default streams of the thread's current device, if that is another than
  // `device` and may have work. Throws DriverError.
  Timeline* OtherDefaults(int device);

 private:
  void FindDriver();
  int Start();
  int AskCurrent();

  const CuAllocatorOptions& options_;
  std::atomic<bool> started_{false};
  std::atomic<bool> has_driver_{false};  // Publishes driver_.
  std::atomic<int> count_{0};            // Publishes the last two.
  std::atomic<int> first_{-1};           // The device current at first use.

  std::mutex mutex_;  // Held to make any of these.
  std::shared_ptr<Driver> driver_;
  std::vector<DeviceTimelines> timelines_;
  std::vector<std::atomic<std::uint64_t>> contexts_;
};

}  // namespace cucache::detail
