#include "cucache/stream.h"

#include "api/state.h"

namespace cucache {
namespace {

using detail::StreamState;

const StreamState& Checked(const std::unique_ptr<StreamState>& state) {
  if (state == nullptr) throw InvalidArgument("the Stream was moved from");
  return *state;
}

}  // namespace

Stream::Stream() : Stream(DefaultAllocator()) {}

Stream::Stream(CuMemoryAllocator& allocator, int device) {
  const std::shared_ptr<Driver>& driver = allocator.driver();
  detail::AllocatorState& state = detail::AllocatorState::Of(allocator);
  device = state.devices.Choose(device);
  StreamHandle handle = nullptr;
  driver->Check(driver->CreateStream(device, &handle), "create a stream");
  try {
    state.NoticeReset(device);
    state_ = std::make_unique<StreamState>(driver, device, handle, true);
  } catch (...) {
    driver->DestroyStream(device, handle);
    throw;
  }
}

Stream::Stream(StreamHandle handle) : Stream(DefaultAllocator(), handle) {}

Stream::Stream(CuMemoryAllocator& allocator, StreamHandle handle) {
  if (IsDefaultStream(handle)) {
    throw InvalidArgument(
        "a Stream cannot borrow a default stream, whose handle means another "
        "stream on each thread and device; pass no stream instead");
  }
  const std::shared_ptr<Driver>& driver = allocator.driver();
  detail::AllocatorState& state = detail::AllocatorState::Of(allocator);
  const detail::Caller caller = state.streams.ResolveRaw(handle, -1);
  if (caller.capture.capturing && state.devices.count() > 1) {
    throw DriverError(Status::kCaptureUnsupported,
                      "cannot tell the device of a stream that is capturing a "
                      "graph; make the Stream before the capture");
  }
  state.NoticeReset(caller.device);
  state_ = std::make_unique<StreamState>(driver, caller.device, handle, false);
}

Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

StreamHandle Stream::handle() const { return Checked(state_).handle; }

int Stream::device() const { return Checked(state_).device; }

void Stream::Synchronize() const {
  Driver& driver = *Checked(state_).timeline->driver();
  driver.Check(driver.SynchronizeStream(device(), handle()),
               "wait for a stream");
}

StreamHandle StreamRef::handle() const {
  return form_ == Form::kStream ? state()->handle
                                : static_cast<StreamHandle>(pointer_);
}

}  // namespace cucache
