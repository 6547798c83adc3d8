// Surviving fork. A child has only the thread that forked, so a lock that any
// other thread held stays held for ever, and what it guards is half changed.
// Each lock in the library therefore uses one of the means below, or belongs to
// something that a child never touches.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

namespace cucache::detail {

// How many forks separate this process from the one that was started.
std::uint64_t ForkCount();

// Remembers which process made the object that it is part of.
class ForkStamp {
 public:
  bool inherited() const { return forks_ != ForkCount(); }
  // Throws DriverError, saying that `what` cannot be used here, if inherited.
  void Check(const char* what) const;

 private:
  std::uint64_t forks_ = ForkCount();
};

// ---- Objects that a child leaves alone. ----

// Keeps an object that will never be destroyed from looking like a leak.
void KeepForEver(const void* object) noexcept;

// Like make_shared, but a child never destroys the object.
template <typename T, typename... Args>
std::shared_ptr<T> MakeUninheritable(Args&&... args) {
  return {new T(std::forward<Args>(args)...), [made = ForkStamp()](T* object) {
            made.inherited() ? KeepForEver(object) : delete object;
          }};
}

// The process's one T. It is never destroyed, since static destructors may
// still need it, and a child starts with a new one.
template <typename T>
T& OfThisProcess() {
  struct Instance {
    ForkStamp made;
    T value;
  };
  // A static that needed initialising would itself be guarded by a lock.
  static constinit std::atomic<Instance*> current{nullptr};
  Instance* known = current.load(std::memory_order_acquire);
  if (known != nullptr && !known->made.inherited()) return known->value;
  auto fresh = std::make_unique<Instance>();
  if (!current.compare_exchange_strong(known, fresh.get())) return known->value;
  if (known != nullptr) KeepForEver(known);
  return fresh.release()->value;
}

// ---- Locks that a child may meet. ----

// A mutex that a child may use unless it was held at the fork. It suits locks
// that are many, or are held for long.
class ForkAwareMutex {
 public:
  // Whether it is held by a thread that a fork left behind.
  bool orphaned();
  // Throws DriverError if it is.
  [[nodiscard]] std::unique_lock<std::mutex> Take();
  // For std::scoped_lock, where the caller knows that it is not.
  std::mutex& raw() { return mutex_; }

 private:
  std::mutex mutex_;
  // The ForkCount() of the latest process in which it was seen to be free.
  std::atomic<std::uint64_t> sound_in_{ForkCount()};
};

// Makes every fork take `mutex` first, so that the child finds it free. Forks
// take these locks last of all and newest first, so the only lock that may be
// taken under one is an older one of them.
void HoldAcrossForks(std::mutex& mutex);
void StopHoldingAcrossForks(std::mutex& mutex);

// A mutex that is held across forks for as long as it exists.
class ForkHeldMutex : public std::mutex {
 public:
  ForkHeldMutex() { HoldAcrossForks(*this); }
  ~ForkHeldMutex() { StopHoldingAcrossForks(*this); }
};

}  // namespace cucache::detail
