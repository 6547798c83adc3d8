#include "cucache/stream.h"

#include "api/engine.h"

namespace cucache {
namespace {

using detail::StreamState;

std::unique_ptr<StreamState> MakeState(const std::shared_ptr<Driver>& driver,
                                       int device, StreamHandle handle,
                                       bool owns_handle) {
  auto state = std::make_unique<StreamState>();
  state->forks = detail::ForkCount();
  state->handle = handle;
  state->owns_handle = owns_handle;
  state->timeline =
      detail::Timeline::Make(driver, device, detail::Role::kStream, handle);
  return state;
}

const StreamState& Checked(const std::unique_ptr<StreamState>& state) {
  if (state == nullptr) throw InvalidArgument("the Stream was moved from");
  return *state;
}

}  // namespace

StreamState::~StreamState() {
  if (timeline == nullptr) return;
  if (forks != ForkCount()) {
    // Its locks may be held by threads that the fork left behind.
    static_cast<void>(new (std::nothrow) std::shared_ptr<Timeline>(timeline));
  } else if (timeline->Close() && owns_handle) {
    Driver& driver = *timeline->driver();
    if (driver.DestroyStream(timeline->device(), handle) != Status::kSuccess) {
      driver.DestroyStream(timeline->device(), handle);  // Its last chance.
    }
  }
}

Stream::Stream() : Stream(DefaultAllocator()) {}

Stream::Stream(CuMemoryAllocator& allocator, int device) {
  device = detail::Engine::Of(allocator).devices().Choose(device);
  const std::shared_ptr<Driver>& driver = allocator.driver();
  StreamHandle handle = nullptr;
  driver->Check(driver->CreateStream(device, &handle), "create a stream");
  state_ = MakeState(driver, device, handle, true);
}

Stream::Stream(StreamHandle handle) : Stream(DefaultAllocator(), handle) {}

Stream::Stream(CuMemoryAllocator& allocator, StreamHandle handle) {
  if (IsDefaultStream(handle)) {
    throw InvalidArgument(
        "a Stream cannot borrow a default stream, whose handle means another "
        "stream on each thread and device; pass no stream instead");
  }
  detail::Devices& devices = detail::Engine::Of(allocator).devices();
  const detail::Caller caller = devices.Resolve(handle, -1, false);
  if (caller.capture.capturing && devices.count() > 1) {
    throw DriverError(Status::kCaptureUnsupported,
                      "cannot tell the device of a stream that is capturing a "
                      "graph; make the Stream before the capture");
  }
  state_ = MakeState(devices.driver(), caller.device, handle, false);
}

Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

StreamHandle Stream::handle() const { return Checked(state_).handle; }

int Stream::device() const { return Checked(state_).timeline->device(); }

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
