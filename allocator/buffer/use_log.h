// The work that may still be using a piece of memory.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "buffer/device_link.h"

namespace cucache::detail {

// Each use is an event, recorded when the work was queued, so no stream's
// handle is kept. Where no event could be had, it is all the work on a device.
// The owner provides the locking.
class UseLog {
 public:
  // Stands for the uses that were in the log at some moment.
  using Seen = std::uint64_t;

  UseLog() = default;
  UseLog(const UseLog&) = delete;
  UseLog& operator=(const UseLog&) = delete;
  ~UseLog();

  // Make the host, or later work on `queue`, wait for the writes; and before a
  // write, for the reads too. Throw DriverError.
  void Await(bool write);
  Seen Order(const Queue& queue, bool write);

  // Adds the work now on `queue`, which was ordered after `seen`.
  void Record(const Queue& queue, bool write, Seen seen) noexcept;
  // The same as a lease ends. On the legacy stream, the use also takes in what
  // is queued there until it is first waited for: a program without streams
  // expects a kernel to be seen, even if it has kept only the pointer.
  void RecordLease(const Queue& queue, bool write, Seen seen) noexcept;
  // Ends that for every use, since the memory is going.
  void Close() noexcept;

  // Forgets the uses that have finished, and returns whether that was all.
  bool Poll();
  void ForgetLegacyStream(const DeviceLink& link);
  // Makes `reaper` wait for the uses and forgets them, all but those for which
  // that fails. Never blocks.
  void HandOver(DeviceLink& link, const Stream& reaper);
  // Waits as best it can for the uses on any device but `except`. Returns
  // whether none of them can touch the memory again.
  bool Outlast(int except = -1) noexcept;
  bool empty() const { return uses_.empty(); }

 private:
  struct Use {
    std::shared_ptr<DeviceLink> link;
    EventHandle event;  // Null for the whole device.
    std::uint64_t stream;
    Seen serial;
    bool write;
    bool open = false;  // See RecordLease.

    bool On(const Queue& queue) const {
      return event != nullptr && link == queue.link && stream == queue.id;
    }
    void Close() noexcept;
    Status Wait();
  };

  // `drop` may throw.
  template <typename Drop>
  void Forget(Drop drop);

  std::vector<Use> uses_;
  Seen last_ = 0;
  std::size_t poll_at_ = 8;
};

}  // namespace cucache::detail
