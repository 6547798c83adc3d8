#include "compute/operation.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <string>

namespace cucache::detail {
namespace {

constexpr Status kNoKernelImage{209};
constexpr Status kUnsupportedPtx{222};

// Without a stream, work goes to the legacy one. That is ordered against the
// program's own kernels, whichever default stream they were compiled for.
StreamHandle StreamOf(const Placement& placement) {
  StreamHandle stream = placement.stream().handle();
  return stream != nullptr ? stream : LegacyStream();
}

void AnnounceHost() {
  static std::atomic<bool> said{false};
  if (said.load(std::memory_order_relaxed) || said.exchange(true)) return;
  std::fputs(
      "cucache: matrices on the simulated device are computed on the host, "
      "not on a GPU\n",
      stderr);
}

std::string DeviceName(const Driver& driver, int device) {
  return std::string(Name(driver.backend())) + " device " +
         std::to_string(device);
}

}  // namespace

CurrentDevice::CurrentDevice(Driver& driver, int device) : driver_(driver) {
  int current = 0;
  driver.Check(driver.CurrentDevice(&current), "get the current device");
  if (current == device) return;
  driver.Check(driver.SetDevice(device), "select a matrix's device");
  previous_ = current;
}

CurrentDevice::~CurrentDevice() {
  if (previous_ >= 0) driver_.SetDevice(previous_);
}

Operation::Operation(const char* name, const Placement& home)
    : name_(name),
      home_(home),
      allocator_(home.allocator()),
      driver_(*allocator_.driver()),
      device_(home.device()),
      stream_(StreamOf(home)),
      on_host_(driver_.backend() == Backend::kSim) {
  if (!on_host_) return;
  AnnounceHost();
  Wait();
}

Operation::~Operation() {
  if (!others_.empty()) {
    bool ordered =
        driver_.RecordEvent(device_, event_, stream_) == Status::kSuccess;
    for (StreamHandle other : others_) {
      ordered = ordered &&
                driver_.WaitEvent(device_, other, event_) == Status::kSuccess;
    }
    // Whatever failed, no operand may be reused while this still reads it.
    if (!ordered) driver_.SynchronizeStream(device_, stream_);
  }
  if (event_ != nullptr) driver_.DestroyEvent(device_, event_);
  for (void* block : scratch_) home_.Free(block);
}

void Operation::Use(const Placement& operand) {
  if (operand == home_) return;
  Driver& driver = *operand.allocator().driver();
  const int device = operand.device();
  if (driver.backend() != driver_.backend() || device != device_) {
    throw InvalidArgument(std::string(name_) + ": one operand is on " +
                          DeviceName(driver_, device_) + " and another on " +
                          DeviceName(driver, device));
  }
  StreamHandle other = StreamOf(operand);
  if (on_host_) {
    driver.Check(driver.SynchronizeStream(device, other), "wait for a stream");
    return;
  }
  if (other == stream_ || std::ranges::count(others_, other) != 0) return;

  if (event_ == nullptr) {
    EventHandle event = nullptr;
    driver_.Check(driver_.CreateEvent(device_, &event), "create an event");
    event_ = event;
  }
  // A wait keeps the record that it was given, so one event serves them all.
  driver_.Check(driver_.RecordEvent(device_, event_, other), "record an event");
  driver_.Check(driver_.WaitEvent(device_, stream_, event_),
                "order two streams");
  others_.push_back(other);
}

void Operation::Wait() const {
  driver_.Check(driver_.SynchronizeStream(device_, stream_),
                "wait for a stream");
}

void Operation::CheckLaunch(Status status) const {
  DeviceInfo info;
  if ((status != kNoKernelImage && status != kUnsupportedPtx) ||
      driver_.GetDeviceInfo(device_, &info) != Status::kSuccess) {
    return driver_.Check(status, "launch a matrix kernel");
  }
  const std::string major = std::to_string(info.compute_major);
  const std::string minor = std::to_string(info.compute_minor);
  throw DriverError(
      status,
      "cannot launch a matrix kernel: " + info.name +
          " has compute capability " + major + "." + minor +
          ", but cucache-matrix was built with -Dgpu_archs=" CUCACHE_GPU_ARCHS +
          (status == kUnsupportedPtx ? ", and the driver is too old for its PTX"
                                     : "") +
          "; rebuild it with -Dgpu_archs=" + major + minor +
          " and a toolkit that supports this GPU (CUDA error " +
          std::to_string(static_cast<int>(status)) + ")");
}

void* Operation::ScratchBytes(std::size_t bytes) {
  void*& block = scratch_.emplace_back(nullptr);
  block = home_.Allocate(bytes);
  // The block's last owner may have work queued, which the stream now follows.
  if (on_host_) Wait();
  return block;
}

}  // namespace cucache::detail
