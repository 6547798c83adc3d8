#include "buffer/device_link.h"

#include <string>

#include "base/retry.h"
#include "buffer/per_device.h"
#include "buffer/thread_serial.h"

namespace cucache::detail {
namespace {

std::uint64_t PerThreadId() { return kLegacyId - ThreadSerial(); }

}  // namespace

bool Queue::SameStream(const Queue& other) const {
  return link == other.link && id == other.id && blocking == other.blocking;
}

Queue Queue::AtLeaseEnd() const {
  Queue queue = *this;
  if (handle == PerThreadStream() && id != PerThreadId()) {
    queue = {link, LegacyStream(), kLegacyId};
  }
  CaptureInfo capture;
  const Status status =
      link->driver().QueryCapture(link->device(), queue.handle, &capture);
  queue.blocking |= status != Status::kSuccess || capture.capturing;
  return queue;
}

Status Queue::Follow(const Queue& other) const {
  Driver& driver = link->driver();
  EventHandle event = other.link->Record(other.handle);
  const bool follows =
      event != nullptr &&
      driver.WaitEvent(link->device(), handle, event) == Status::kSuccess;
  if (event != nullptr) other.link->Recycle(event);
  return follows ? Status::kSuccess
                 : driver.SynchronizeStream(other.link->device(), other.handle);
}

std::shared_ptr<DeviceLink> DeviceLink::Of(CuMemoryAllocator& allocator,
                                           int device, StreamRef stream) {
  if (device == -1) {
    return PerDevice<DeviceLink>(allocator, allocator.DeviceOf(stream));
  }
  Driver& driver = *allocator.driver();
  int count = 0;
  driver.Check(driver.DeviceCount(&count), "find a GPU");
  if (device < 0 || device >= count) {
    throw InvalidArgument("a buffer cannot be on device " +
                          std::to_string(device) + "; the devices are 0 to " +
                          std::to_string(count - 1));
  }
  return PerDevice<DeviceLink>(allocator, device);
}

DeviceLink::DeviceLink(CuMemoryAllocator& allocator, int device)
    : allocator_(allocator), driver_(allocator.driver()), device_(device) {}

DeviceLink::~DeviceLink() {
  for (EventHandle event : spare_events_) {
    TryTwice([&] { return driver_->DestroyEvent(device_, event); });
  }
}

Queue DeviceLink::Resolve(StreamRef stream) {
  if (std::optional<Queue> queue = ResolveUnlessCapturing(stream)) {
    return *std::move(queue);
  }
  throw InvalidArgument(
      "cannot use a buffer on a stream that is capturing a graph, or on the "
      "default stream while a blocking one is: the graph's launches would go "
      "unrecorded");
}

std::optional<Queue> DeviceLink::ResolveUnlessCapturing(StreamRef stream) {
  made_.Check("a buffer on its device");
  if (allocator_.driver() != driver_) {
    throw InvalidArgument("the buffer was made for another backend");
  }
  if (stream.any_stream()) return Blocking();
  const int device =
      stream == StreamRef() ? device_ : allocator_.DeviceOf(stream);
  Queue queue{device == device_ ? shared_from_this()
                                : PerDevice<DeviceLink>(allocator_, device),
              stream.handle() != nullptr ? stream.handle() : LegacyStream()};

  CaptureInfo capture;
  driver_->Check(driver_->QueryCapture(device, queue.handle, &capture),
                 "tell whether the stream is capturing");
  if (capture.capturing) return std::nullopt;
  if (IsDefaultStream(queue.handle)) {
    queue.id = queue.handle == LegacyStream() ? kLegacyId : PerThreadId();
  } else {
    driver_->Check(driver_->StreamId(queue.handle, &queue.id),
                   "identify the stream");
  }
  return queue;
}

void DeviceLink::AwaitLegacyStream() {
  if (!driver_->HasContext(device_)) return;
  driver_->Check(driver_->SynchronizeStream(device_, Resolve({}).handle),
                 "wait for the default stream");
}

Queue DeviceLink::Blocking() {
  return {shared_from_this(), Lazily(copier_).handle(), 0, true};
}

const Stream& DeviceLink::Lazily(std::optional<Stream>& stream) {
  made_.Check("a buffer on its device");
  std::unique_lock lock(mutex_);
  if (stream) return *stream;
  lock.unlock();
  Stream made(allocator_, device_);
  const std::lock_guard again(mutex_);
  return stream ? *stream : stream.emplace(std::move(made));
}

EventHandle DeviceLink::Record(StreamHandle stream) noexcept {
  EventHandle event = nullptr;
  if (const std::lock_guard lock(mutex_); !spare_events_.empty()) {
    event = spare_events_.back();
    spare_events_.pop_back();
  }
  try {
    if (event == nullptr &&
        driver_->CreateEvent(device_, &event) != Status::kSuccess) {
      return nullptr;
    }
    if (driver_->RecordEvent(device_, event, stream) == Status::kSuccess)
      return event;
  } catch (const std::bad_alloc&) {  // The simulator's.
  }
  if (event != nullptr) Recycle(event);
  return nullptr;
}

void DeviceLink::Recycle(EventHandle event) noexcept {
  if (made_.inherited()) return;
  try {
    const std::lock_guard lock(mutex_);
    spare_events_.push_back(event);
  } catch (const std::bad_alloc&) {
    driver_->DestroyEvent(device_, event);
  }
}

}  // namespace cucache::detail
