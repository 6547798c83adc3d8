#include "buffer/use_log.h"

#include <new>
#include <utility>

namespace cucache::detail {

void UseLog::Use::Close() noexcept {
  if (!std::exchange(open, false) || link->made().inherited()) return;
  // During a blocking stream's capture the legacy one may not be touched.
  const Queue legacy = Queue{link, LegacyStream(), kLegacyId}.AtLeaseEnd();
  if (legacy.blocking) return;
  link->Recycle(std::exchange(event, link->Record(legacy.handle)));
}

Status UseLog::Use::Wait() {
  Close();
  return event != nullptr
             ? link->driver().SynchronizeEvent(link->device(), event)
             : link->driver().SynchronizeDevice(link->device());
}

template <typename Drop>
void UseLog::Forget(Drop drop) {
  for (std::size_t i = uses_.size(); i-- > 0;) {
    Use& use = uses_[i];
    if (!drop(use)) continue;
    if (use.event != nullptr) use.link->Recycle(use.event);
    std::swap(use, uses_.back());
    uses_.pop_back();
  }
}

UseLog::~UseLog() {
  Forget([](const Use&) { return true; });
}

void UseLog::Await(bool write) {
  Forget([&](Use& use) {
    if (!write && !use.write) return false;
    use.link->driver().Check(use.Wait(), "wait for a buffer's last use");
    return true;
  });
}

UseLog::Seen UseLog::Order(const Queue& queue, bool write) {
  Driver& driver = queue.link->driver();
  Forget([&](Use& use) {
    if (!write && !use.write) return false;
    if (!use.On(queue)) use.Close();
    if (queue.blocking || use.event == nullptr) {
      driver.Check(use.Wait(), "wait for a buffer's last use");
      return true;
    }
    if (!use.On(queue)) {
      driver.Check(
          driver.WaitEvent(queue.link->device(), queue.handle, use.event),
          "order a stream after a buffer's last use");
    }
    return false;
  });
  return last_;
}

void UseLog::Record(const Queue& queue, bool write, Seen seen) noexcept {
  EventHandle event =
      queue.blocking ? nullptr : queue.link->Record(queue.handle);
  // What the new use follows, it stands for; but a read never stands for a
  // write, or other reads would wait for it.
  Forget([&](const Use& use) {
    if (use.write && !write) return false;
    return (write && use.serial <= seen) ||
           (event != nullptr ? use.On(queue) : use.link == queue.link);
  });
  if (uses_.size() >= poll_at_) {
    Poll();
    poll_at_ = 2 * uses_.size() + 8;
  }
  Use use{queue.link, event, queue.id, ++last_, write};
  try {
    uses_.push_back(use);
  } catch (const std::bad_alloc&) {  // A use that is over needs no record.
    use.Wait();
    if (event != nullptr) queue.link->Recycle(event);
  }
}

void UseLog::RecordLease(const Queue& queue, bool write, Seen seen) noexcept {
  Record(queue.AtLeaseEnd(), write, seen);
  if (empty()) return;
  Use& use = uses_.back();
  use.open |= use.serial == last_ && queue.id == kLegacyId && use.On(queue);
}

void UseLog::Close() noexcept {
  for (Use& use : uses_) use.Close();
}

bool UseLog::Poll() {
  Forget([](const Use& use) {
    return use.event != nullptr && !use.open &&
           use.link->driver().QueryEvent(use.link->device(), use.event) ==
               Status::kSuccess;
  });
  return empty();
}

void UseLog::ForgetLegacyStream(const DeviceLink& link) {
  Forget([&](const Use& use) {
    return use.event != nullptr && use.link.get() == &link &&
           use.stream == kLegacyId;
  });
}

void UseLog::HandOver(DeviceLink& link, const Stream& reaper) {
  Forget([&](const Use& use) {
    return use.event != nullptr &&
           link.driver().WaitEvent(link.device(), reaper.handle(), use.event) ==
               Status::kSuccess;
  });
}

bool UseLog::Outlast(int except) noexcept {
  bool all = true;
  Forget([&](Use& use) {
    if (use.link->device() == except) return false;
    Status status = use.Wait();
    if (status != Status::kSuccess) {
      status = use.link->driver().SynchronizeDevice(use.link->device());
    }
    // No work runs once CUDA has shut down, or in a forked child.
    const bool over = status == Status::kSuccess ||
                      status == Status::kUnloading ||
                      status == Status::kNotInitialized;
    all &= over;
    return over;
  });
  return all;
}

}  // namespace cucache::detail
