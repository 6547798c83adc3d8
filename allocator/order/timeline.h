// How far a stream's work has got, known with as few CUDA calls as possible.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "cucache/driver.h"
#include "order/peers.h"
#include "order/stream_key.h"

namespace cucache::detail {

struct Prerequisite;

// Memory is stamped with now() when it is freed, which costs no CUDA call. A
// mark is an event that follows all work up to some stamp. Marks are made late,
// when another user wants the memory, except on raw streams. A stamp that no
// mark covers, for whatever reason, is settled by waiting for the whole device.
//
// Thread-safe. Never call it with a heap's lock held, except the inline
// members.
class Timeline : public std::enable_shared_from_this<Timeline> {
 public:
  // `stream` is for Role::kStream.
  static std::shared_ptr<Timeline> Make(std::shared_ptr<Driver> driver,
                                        int device, Role role,
                                        StreamHandle stream = nullptr);
  // Of all work that may use the memory of `device`: its own, and its peers'.
  static std::shared_ptr<Timeline> MakeWhole(std::shared_ptr<Driver> driver,
                                             int device, int device_count);
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline();

  StreamKey key() const { return key_; }
  Role role() const { return RoleOf(key_); }
  int device() const { return device_; }
  const std::shared_ptr<Driver>& driver() const { return driver_; }

  std::uint64_t now() const { return now_.load(); }
  // As far as Poll or Wait has seen.
  bool Finished(std::uint64_t stamp) const { return stamp <= done_.load(); }
  // Its Stream has died, so now() has stopped.
  bool closed() const { return closed_.load(); }

  // How many of its references are resolvers', which only keep it alive.
  std::atomic<int> keepers{0};

  // For a raw stream, in Free: advances now() and marks it.
  void MarkRaw(StreamHandle stream);
  // In its place, where no one is expected to want the memory: sees to it that
  // now() is a stamp that no mark covers.
  void LeaveUnmarked() {
    if (!unmarked_.load()) OpenStamp();
  }
  bool unmarked() const { return unmarked_.load(); }
  // Whether a mark covers `stamp`, or did.
  bool Marked(std::uint64_t stamp) const { return stamp <= marked_.load(); }
  // A Stream cannot be marked late while a scope is open, as it might begin to
  // capture. A call that names it can do so instead, if a mark was refused.
  void MarkIfWanted();
  // Sees that a mark covers `stamp`. kNotSupported if none ever can.
  Status MarkLate(std::uint64_t stamp);
  // Learns which marks have passed. With `mark`, then makes a new one unless an
  // older is still outstanding.
  void Poll(bool mark);

  // Makes `stream` of `device` wait for the work up to `*stamp`, and raises
  // `*stamp` to all that it now follows. kNotSupported if no mark can cover it.
  Status Fence(std::uint64_t* stamp, int device, StreamHandle stream);
  // Makes the host wait. kCaptureUnsupported if that could harm a capture.
  Status Wait(std::uint64_t stamp);
  // The same for all of this work, with one wait for all that needs its device
  // waited for. It calls `count` at each wait, and returns the first failure.
  static Status WaitTogether(const std::vector<Prerequisite>& all,
                             const std::function<void()>& count);
  // Runs `wait`, and if that gives true, takes it that the device was waited
  // for.
  bool WaitWith(const std::function<bool()>& wait);

  // For a whole device, before a block is stamped. CUDA tells which devices are
  // peers only by whether they can reach some block, so each wait asks about
  // the last, which is not released before such a wait.
  void NoteBlock(const void* block) { last_block_ = block; }

  // For a Stream. It is not capturing, and may be null, if it has gone.
  Status QueryCapture(CaptureInfo* capture, StreamHandle* stream = nullptr);
  // The Stream is dying: with `mark`, marks it a last time. Returns false if
  // the stream has gone already.
  bool Close(bool mark = true);

  // After a reset of `device`, or before one when its work has finished: every
  // timeline on it drops its events and its stream.
  static void AbandonAll(const Driver& driver, int device);

 private:
  struct Mark {
    EventHandle event;
    std::uint64_t stamp;
  };
  // With this many outstanding, the newest is moved instead. A stream that
  // never catches up still shows progress through the older ones.
  static constexpr std::size_t kMaxMarks = 4;

  Timeline(std::shared_ptr<Driver> driver, int device, Role role,
           StreamHandle stream);

  // These hold mutex_.
  Status Record(StreamHandle stream, std::uint64_t stamp);
  Status RecordLate();
  Status RecordOwnStream();
  Status Cover(std::uint64_t stamp, Mark* mark);
  // Starts a new stamp, if this timeline still can, and returns the last.
  std::uint64_t Advance();
  void Query();
  void DestroyEvents();
  // Whether its stream and events went with their context.
  bool WasReset() const;

  std::uint64_t LockAndAdvance();
  // The other devices with work that a wait must cover.
  DeviceBits FindPeers();
  void OpenStamp();
  Status WaitForDevice();
  void Finish(std::uint64_t stamp);

  const std::shared_ptr<Driver> driver_;
  const int device_;
  const StreamKey key_;
  std::atomic<std::uint64_t> now_;
  std::atomic<std::uint64_t> done_{0};
  std::atomic<bool> closed_{false};
  std::atomic<std::uint64_t> marked_{0};
  // A raw stream's now() has been neither marked nor waited for.
  std::atomic<bool> unmarked_{false};
  std::atomic<bool> wanted_{false};
  // For a whole device. Work goes on after access is disabled, so peers stay.
  int device_count_ = 0;
  std::atomic<const void*> last_block_{nullptr};
  std::atomic<DeviceBits> peers_{0};

  std::mutex mutex_;           // Never held while the host waits.
  StreamHandle stream_;        // Null unless it can be marked late.
  std::uint64_t context_ = 0;  // Of the stream and the events, if known.
  std::vector<Mark> marks_;    // Outstanding, oldest first.
  // Events are only ever recorded later on the same stream, so one that is
  // reused while another thread waits for it makes that wait longer, not wrong.
  std::vector<EventHandle> spare_events_;
};

// Work that must finish, or be followed, before some memory is used again.
struct Prerequisite {
  std::shared_ptr<Timeline> timeline;
  std::uint64_t stamp;

  bool finished() const { return timeline->Finished(stamp); }
};
using Prerequisites = std::vector<Prerequisite>;

bool AllFinished(const Prerequisites& prerequisites);
// Adds the work of `timeline` up to `stamp`, or all that it has been given so
// far. Each timeline is listed once.
void Depend(Prerequisites* prerequisites, Timeline& timeline,
            std::uint64_t stamp);
inline void Depend(Prerequisites* prerequisites, Timeline& timeline) {
  Depend(prerequisites, timeline, timeline.now());
}

// kSuccess if a call on `stream` is known to harm no capture now, and
// kCaptureUnsupported if it would.
inline Status CheckNotCapturing(Driver& driver, int device,
                                StreamHandle stream) {
  CaptureInfo capture;
  const Status status = driver.QueryCapture(device, stream, &capture);
  if (status != Status::kSuccess) return status;
  return capture.capturing ? Status::kCaptureUnsupported : Status::kSuccess;
}
// The same for a call that harms any capture on `device`. It sees blocking
// streams and recent Streams, but not a raw non-blocking stream.
Status CheckDeviceNotCapturing(Driver& driver, int device);

}  // namespace cucache::detail
