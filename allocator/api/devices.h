// An allocator's devices and pools, each made when it is first needed.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "cucache/stream.h"
#include "pool/pool.h"

namespace cucache::detail {

// The stream of one call, made sense of.
struct Caller {
  Actor actor;
  int device = 0;
  std::shared_ptr<Timeline> raw;  // Keeps a raw stream's timeline alive.
  // A raw stream that is capturing cannot be identified, so its actor is idle.
  CaptureInfo capture;
};

// CUDA's id for a created stream, if this call has already found it, and that
// the stream is not capturing.
using KnownId = std::optional<std::uint64_t>;

class Devices {
 public:
  explicit Devices(const CuAllocatorOptions& options) : options_(options) {}

  // Makes no CUDA call.
  const std::shared_ptr<Driver>& driver();
  // Throws DriverError if there is no usable device.
  int count() {
    const int known = count_.load(std::memory_order_acquire);
    return known != 0 ? known : Start();
  }
  // Whether the driver has been called.
  bool started() const { return started_; }

  int Current();
  // The device of a call without a stream.
  int Serving();
  // Whether that can change from call to call.
  bool ServingVaries() {
    return options_.device == kCurrentDevice && count() > 1;
  }
  // `device`, or Serving() for -1. Throws InvalidArgument if there is none
  // such.
  int Choose(int device);

  // `device` is that of a default stream, or -1 for the one that it implies.
  // Only raw streams are asked about capture, unless `ask` is set.
  Caller Resolve(StreamRef stream, int device, bool ask, KnownId known = {});
  // Null is the thread's default stream on `device`.
  CaptureInfo CaptureOf(int device, StreamHandle stream);
  CaptureInfo CaptureOf(const Caller& caller) {
    return CaptureOf(caller.device, caller.actor.stream);
  }
  // CUDA's id for a created stream. Asking would ruin a capture on it.
  std::uint64_t IdOf(StreamHandle stream);

  const DeviceTimelines& Timelines(int device);
  // The timeline of all work on each device that has a context.
  std::vector<std::shared_ptr<Timeline>> InUse();
  // The default streams of the thread's current device, if that is another than
  // `device` and may have work. Throws DriverError.
  Timeline* OtherDefaults(int device);
  Pool& PoolOf(int device, MemoryKind kind);
  std::size_t PitchAlignment(int device);

  // Visits the pools made so far, by device and kind, until `visit` is true.
  template <typename Visit>
  Pool* FindPool(Visit visit) const {
    for (int i = 0, n = count_.load(std::memory_order_acquire); i < n; ++i) {
      for (const auto& slot : devices_[i].pools) {
        Pool* pool = slot.load(std::memory_order_acquire);
        if (pool != nullptr && visit(*pool)) return pool;
      }
    }
    return nullptr;
  }
  template <typename Visit>
  void ForEachPool(Visit visit) const {
    FindPool([&](Pool& pool) {
      visit(pool);
      return false;
    });
  }

 private:
  struct Device {
    std::atomic<bool> ready{false};  // Publishes `timelines`.
    DeviceTimelines timelines;
    std::array<std::atomic<Pool*>, kMemoryKinds> pools{};
  };

  int Start();
  std::shared_ptr<Timeline> RawTimeline(StreamHandle stream, std::uint64_t id);

  const CuAllocatorOptions& options_;
  std::atomic<bool> started_{false};
  std::atomic<bool> has_driver_{false};  // Publishes driver_.
  std::atomic<int> count_{0};            // Publishes devices_.
  std::atomic<int> first_{-1};

  std::recursive_mutex mutex_;  // Held to make any of the next three.
  std::shared_ptr<Driver> driver_;
  std::unique_ptr<Device[]> devices_;
  std::vector<std::unique_ptr<Pool>> pools_;

  // By CUDA's id for the stream, which unlike its handle is never reused. An
  // entry expires when no memory depends on it.
  Lock raw_lock_;
  std::unordered_map<std::uint64_t, std::weak_ptr<Timeline>> raw_;
  std::size_t prune_at_ = 16;
};

// Whether this is null, cudaStreamLegacy or cudaStreamPerThread, passed as
// such.
inline bool IsDefaultHandle(StreamRef stream) {
  return stream.form() == StreamRef::Form::kRaw &&
         IsDefaultStream(stream.handle());
}

}  // namespace cucache::detail
