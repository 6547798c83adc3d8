// The lock on a pool's structures, which is held for tens of nanoseconds and
// never across a driver call.
#pragma once

#include <atomic>

namespace cucache::detail {

// Releasing is a plain store, since no waiter is ever woken: a waiter backs off
// for a few microseconds and then sleeps between attempts. That halves the cost
// of a mutex, and under contention leaves the cache lines with one thread for
// many operations instead of passing them back and forth.
class Lock {
 public:
  bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }
  void lock() {
    if (!try_lock()) [[unlikely]] {
      Wait();
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  void Wait() noexcept;

  std::atomic<bool> held_{false};
};

}  // namespace cucache::detail
