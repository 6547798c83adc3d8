// The streams and events with which buffers reach one device.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/fork.h"
#include "cucache/allocator.h"
#include "cucache/driver.h"

namespace cucache::detail {

class DeviceLink;

// CUDA counts its ids up from the bottom; the default streams' go down from
// here.
inline constexpr std::uint64_t kLegacyId = ~std::uint64_t{0};

inline bool NamesNoStream(StreamRef stream) {
  return stream == StreamRef() || stream.any_stream();
}

// Where work goes: a stream argument, made sense of.
struct Queue {
  std::shared_ptr<DeviceLink> link;  // Of the stream's device.
  StreamHandle handle = nullptr;
  // Tells the streams of a device apart. Handles do not: they are reissued.
  std::uint64_t id = 0;
  // The host does the waiting, before the work and after it.
  bool blocking = false;

  bool SameStream(const Queue& other) const;
  // This queue, if an event recorded on it here and now would follow the work
  // that was queued during a lease; or else one that stands in for it.
  Queue AtLeaseEnd() const;
  // Makes later work here wait for what `other` has been given so far.
  Status Follow(const Queue& other) const;
};

// A child made by fork gets no Queue from its parent's, and so queues no work.
class DeviceLink : public std::enable_shared_from_this<DeviceLink> {
 public:
  // Device -1 is that of `stream`. Throws InvalidArgument for an unknown one.
  static std::shared_ptr<DeviceLink> Of(CuMemoryAllocator& allocator,
                                        int device, StreamRef stream = {});

  DeviceLink(CuMemoryAllocator& allocator, int device);
  ~DeviceLink();

  CuMemoryAllocator& allocator() const { return allocator_; }
  Driver& driver() const { return *driver_; }
  int device() const { return device_; }
  const ForkStamp& made() const { return made_; }

  // No stream is this device's legacy stream, which is ordered with every
  // thread's default stream. Throws InvalidArgument during a capture.
  Queue Resolve(StreamRef stream);
  std::optional<Queue> ResolveUnlessCapturing(StreamRef stream);
  // Waits for the legacy stream, if the process has used the device.
  void AwaitLegacyStream();
  // A stream that is given only work that can start at once, so that waiting
  // for it never waits for a kernel.
  Queue Blocking();
  // A stream that does nothing but wait for the last uses of freed memory. It
  // stands in for streams that may be gone by then.
  const Stream& Reaper() { return Lazily(reaper_); }

  // A stream for the copies that another device's stream cannot make itself.
  const Stream& Proxy() { return Lazily(proxy_); }

  // A new snapshot of `stream`, or null if none can be had.
  EventHandle Record(StreamHandle stream) noexcept;
  void Recycle(EventHandle event) noexcept;

 private:
  const Stream& Lazily(std::optional<Stream>& stream);

  CuMemoryAllocator& allocator_;
  const std::shared_ptr<Driver> driver_;
  const int device_;
  const ForkStamp made_;

  std::mutex mutex_;  // Guards the rest. No other lock is taken under it.
  std::optional<Stream> copier_;
  std::optional<Stream> reaper_;
  std::optional<Stream> proxy_;
  std::vector<EventHandle> spare_events_;
};

}  // namespace cucache::detail
