#include "buffer/use_log.h"

namespace cucache::detail {

Status UseLog::Use::Wait() const {
  return event != nullptr
             ? port->driver().SynchronizeEvent(port->device(), event)
             : port->driver().SynchronizeDevice(port->device());
}

template <typename Drop>
void UseLog::Forget(Drop drop) {
  for (std::size_t i = uses_.size(); i-- > 0;) {
    Use& use = uses_[i];
    if (!drop(use)) continue;
    if (use.event != nullptr) use.port->Recycle(use.event);
    std::swap(use, uses_.back());
    uses_.pop_back();
  }
}

UseLog::~UseLog() {
  Forget([](const Use&) { return true; });
}

void UseLog::Await(bool write) {
  Forget([&](const Use& use) {
    if (!write && !use.write) return false;
    use.port->driver().Check(use.Wait(), "wait for a buffer's last use");
    return true;
  });
}

UseLog::Seen UseLog::Order(const Queue& queue, bool write) {
  Driver& driver = queue.port->driver();
  Forget([&](const Use& use) {
    if (!write && !use.write) return false;
    if (queue.blocking || use.event == nullptr) {
      driver.Check(use.Wait(), "wait for a buffer's last use");
      return true;
    }
    if (!use.On(queue)) {
      driver.Check(
          driver.WaitEvent(queue.port->device(), queue.handle, use.event),
          "order a stream after a buffer's last use");
    }
    return false;
  });
  return last_;
}

void UseLog::Record(const Queue& queue, bool write, Seen seen) noexcept {
  EventHandle event =
      queue.blocking ? nullptr : queue.port->Record(queue.handle);
  // What the new use follows, it stands for; but a read never stands for a
  // write, or other reads would wait for it.
  Forget([&](const Use& use) {
    if (use.write && !write) return false;
    return (write && use.serial <= seen) ||
           (event != nullptr ? use.On(queue) : use.port == queue.port);
  });
  if (uses_.size() >= poll_at_) {
    Poll();
    poll_at_ = 2 * uses_.size() + 8;
  }
  uses_.push_back({queue.port, event, queue.id, ++last_, write});
}

bool UseLog::Poll() {
  Forget([](const Use& use) {
    return use.event != nullptr &&
           use.port->driver().QueryEvent(use.port->device(), use.event) ==
               Status::kSuccess;
  });
  return empty();
}

void UseLog::ForgetLegacyStream(const Port& port) {
  Forget([&](const Use& use) {
    return use.event != nullptr && use.port.get() == &port &&
           use.stream == kLegacyId;
  });
}

void UseLog::HandOver(Port& port, const Stream& reaper) {
  Forget([&](const Use& use) {
    return use.event != nullptr &&
           port.driver().WaitEvent(port.device(), reaper.handle(), use.event) ==
               Status::kSuccess;
  });
}

bool UseLog::Outlast(int except) noexcept {
  bool all = true;
  Forget([&](const Use& use) {
    if (use.port->device() == except) return false;
    Status status = use.Wait();
    if (status != Status::kSuccess) {
      status = use.port->driver().SynchronizeDevice(use.port->device());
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
