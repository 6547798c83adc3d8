// The lock on a pool's structures, which is held for tens of nanoseconds and
// never across a driver call.
#pragma once

#include <atomic>
#include <mutex>

// Clang's -Wthread-safety checks these.
#if defined(__clang__)
#define CUCACHE_ANNOTATE(attribute) __attribute__((attribute))
#else
#define CUCACHE_ANNOTATE(attribute)
#endif
#define CUCACHE_GUARDED_BY(lock) CUCACHE_ANNOTATE(guarded_by(lock))
#define CUCACHE_REQUIRES(lock) CUCACHE_ANNOTATE(requires_capability(lock))
#define CUCACHE_RELEASES(lock) CUCACHE_ANNOTATE(release_capability(lock))

namespace cucache::detail {

// Releasing is a plain store, since no waiter is ever woken: a waiter backs off
// for a few microseconds and then sleeps between attempts. That halves the cost
// of a mutex, and under contention leaves the cache lines with one thread for
// many operations instead of passing them back and forth.
class CUCACHE_ANNOTATE(capability("lock")) Lock {
 public:
  bool try_lock() CUCACHE_ANNOTATE(try_acquire_capability(true)) {
    return !held_.exchange(true, std::memory_order_acquire);
  }
  void lock() CUCACHE_ANNOTATE(acquire_capability()) {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      Wait();
    }
  }
  void unlock() CUCACHE_ANNOTATE(release_capability()) {
    held_.store(false, std::memory_order_release);
  }

 private:
  void Wait() noexcept;

  std::atomic<bool> held_{false};
};

// std::lock_guard, which libstdc++ does not annotate.
class CUCACHE_ANNOTATE(scoped_lockable) Locked {
 public:
  explicit Locked(Lock& lock) CUCACHE_ANNOTATE(acquire_capability(lock))
      : lock_(lock) {
    lock.lock();
  }
  Locked(Lock& lock, std::adopt_lock_t) CUCACHE_REQUIRES(lock) : lock_(lock) {}
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() CUCACHE_ANNOTATE(release_capability()) { lock_.unlock(); }

 private:
  Lock& lock_;
};

}  // namespace cucache::detail
