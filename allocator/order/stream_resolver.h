// Which stream a call means. This is all that differs between the ways of
// naming one.
#pragma once

#include <memory>
#include <unordered_map>

#include "base/fork.h"
#include "base/lock.h"
#include "cucache/stream.h"
#include "order/devices.h"

namespace cucache::detail {

// What a cucache::Stream is.
struct StreamState {
  StreamState(const std::shared_ptr<Driver>& driver, int its_device,
              StreamHandle its_handle, bool owned);
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;
  ~StreamState();

  const std::shared_ptr<Timeline> timeline;
  const StreamKey key;
  const int device;
  const StreamHandle handle;  // NOLINT(misc-misplaced-const)
  const bool owns_handle;
  const ForkStamp made;
  // A resolver that keeps `timeline`, as it will for as long as this lives.
  mutable std::atomic<StreamKey> kept_by{0};
};

// The stream behind one call.
struct Caller {
  // Idle, with no timeline, for a synchronous call and for a raw stream that is
  // capturing, which CUDA will not identify.
  StreamKey key = kIdleKey;
  Timeline* timeline = nullptr;
  StreamHandle handle = nullptr;  // Null for a thread's default stream.
  int device = 0;
  CaptureInfo capture{};
  std::shared_ptr<Timeline> keeps{};  // `timeline`, where nothing else does.
  StreamKey alias = 0;  // What the hit knows it by, if not by its key.

  Role role() const { return RoleOf(key); }
  // Tells apart the streams of one capture, during which no handle can be
  // destroyed. 0 if the call is not on a capturing stream.
  std::uint64_t branch() const {
    if (capture.id == 0) return 0;
    if (handle != nullptr) return reinterpret_cast<std::uintptr_t>(handle);
    return role() == Role::kThread ? key : 0;
  }
};

// Whether this is null, cudaStreamLegacy or cudaStreamPerThread, passed as
// such. It then means a stream of the current device.
inline bool IsDefaultHandle(StreamRef stream) {
  return stream.form() == StreamRef::Form::kRaw &&
         IsDefaultStream(stream.handle());
}

// A created stream's name, which is CUDA's id for it in the form of a key. 0 if
// it is capturing, or if CUDA will not say.
inline StreamKey NameOfRaw(Driver& driver, StreamHandle handle) {
  // Asking for a capturing stream's id would ruin the capture.
  std::uint64_t id = 0;
  return CheckNotCapturing(driver, 0, handle) == Status::kSuccess &&
                 driver.StreamId(handle, &id) == Status::kSuccess
             ? MakeKey(Role::kRaw, id)
             : 0;
}

class StreamResolver {
 public:
  // `long_lived` is the promise of the option long_lived_streams.
  StreamResolver(Devices& devices, bool long_lived)
      : devices_(devices), long_lived_(long_lived) {}
  StreamResolver(const StreamResolver&) = delete;
  StreamResolver& operator=(const StreamResolver&) = delete;
  ~StreamResolver();

  // `device` is that of a default stream, or -1 for the one that it implies.
  // Unless `ask` is set, only handles are asked whether they are capturing.
  // `name` is what NameOfRaw gave earlier in the call, if it was asked. Throws
  // DriverError and InvalidArgument.
  Caller Resolve(StreamRef stream, int device, bool ask, StreamKey name = 0);
  // The same for a created stream's handle, with no promise relied on.
  Caller ResolveRaw(StreamHandle handle, int device, StreamKey name = 0);
  // A null handle is the thread's default stream on `device`.
  CaptureInfo CaptureOf(int device, StreamHandle handle);

  // The timeline of a Stream that a call has named. Null once the Stream has
  // died and its work has finished.
  std::shared_ptr<Timeline> Find(StreamKey key);
  // A timeline for all that this thread has queued on its default streams so
  // far. Unlike theirs it can be marked while a scope is open. Null on failure.
  std::shared_ptr<Timeline> MarkThisThread(int device);

  // A long-lived handle is about to be destroyed.
  void Forget(StreamHandle handle);
  // Those of `device`, or all for -1, are gone or may be. Makes no CUDA call.
  void Abandon(int device);

 private:
  Caller ResolveDefault(StreamRef stream, int device, bool ask);
  Caller ResolveLongLived(StreamHandle handle, int device, bool ask);
  // Returns the timeline that is now kept under `name`, which may be another's.
  std::shared_ptr<Timeline> Keep(std::uint64_t name,
                                 const std::shared_ptr<Timeline>& timeline);
  void Prune();

  Devices& devices_;
  const bool long_lived_;
  const StreamKey serial_ = NewKey(Role::kStream);  // Never another resolver's.
  Lock lock_;
  // A long-lived handle is a Stream that the resolver has borrowed.
  std::unordered_map<StreamHandle, std::shared_ptr<Timeline>> handles_
      CUCACHE_GUARDED_BY(lock_);
  // Streams by their key, and raw streams by their name. An
  // entry outlasts every other reference, so a timeline, whose end calls the
  // driver, never ends under a heap's lock.
  std::unordered_map<std::uint64_t, std::shared_ptr<Timeline>> kept_
      CUCACHE_GUARDED_BY(lock_);
  std::size_t prune_at_ CUCACHE_GUARDED_BY(lock_) = kFewTimelines;
  static constexpr std::size_t kFewTimelines = 16;
};

}  // namespace cucache::detail
