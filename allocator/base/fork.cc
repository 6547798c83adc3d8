#include "base/fork.h"

#include <pthread.h>

#include <new>
#include <string>
#include <vector>

#include "base/stay_loaded.h"
#include "cucache/error.h"

namespace cucache::detail {
namespace {

// Changes only while a child has one thread.
constinit std::uint64_t fork_count = 0;

constinit std::mutex held_locks_mutex;  // Guards held_locks.
// Oldest first. Never destroyed, as static destructors still remove theirs.
constinit std::vector<std::mutex*>* held_locks = nullptr;

void TakeHeldLocks() {
  held_locks_mutex.lock();
  if (held_locks == nullptr) return;
  for (std::size_t i = held_locks->size(); i-- > 0;) (*held_locks)[i]->lock();
}

void ReleaseHeldLocks() {
  if (held_locks != nullptr) {
    for (std::mutex* mutex : *held_locks) mutex->unlock();
  }
  held_locks_mutex.unlock();
}

// Being registered before the library's other handlers, these run after them
// as the fork begins, and before them in the child.
[[gnu::constructor(101)]] void WatchForks() {
  StayLoaded(WatchForks);
  pthread_atfork(TakeHeldLocks, ReleaseHeldLocks, [] {
    ++fork_count;
    ReleaseHeldLocks();
  });
}

}  // namespace

std::uint64_t ForkCount() { return fork_count; }

void ForkStamp::Check(const char* what) const {
  if (!inherited()) return;
  throw DriverError(Status::kNotInitialized,
                    std::string("cannot use ") + what +
                        " in a child made by fork; fork earlier, or exec");
}

void KeepForEver(const void* object) noexcept {
  struct Kept {
    const void* object;
    Kept* next;
  };
  static constinit std::atomic<Kept*> last{nullptr};
  if (auto* kept = new (std::nothrow) Kept{object, nullptr}) {
    kept->next = last.exchange(kept);
  }
}

bool ForkAwareMutex::orphaned() {
  if (sound_in_ == fork_count) return false;
  // The child's threads look one at a time, and none has yet been let through,
  // so whoever holds the mutex is not one of them.
  struct Inspection {
    std::mutex mutex;
  };
  const std::lock_guard alone(OfThisProcess<Inspection>().mutex);
  if (sound_in_ == fork_count) return false;
  if (!mutex_.try_lock()) return true;
  mutex_.unlock();
  sound_in_ = fork_count;
  return false;
}

std::unique_lock<std::mutex> ForkAwareMutex::Take() {
  if (orphaned()) {
    throw DriverError(Status::kNotInitialized,
                      "cannot use this object in a child made by fork: another "
                      "thread was using it at the fork");
  }
  return std::unique_lock(mutex_);
}

void HoldAcrossForks(std::mutex& mutex) {
  const std::lock_guard lock(held_locks_mutex);
  if (held_locks == nullptr) held_locks = new std::vector<std::mutex*>;
  held_locks->push_back(&mutex);
}

void StopHoldingAcrossForks(std::mutex& mutex) {
  const std::lock_guard lock(held_locks_mutex);
  std::erase(*held_locks, &mutex);
}

}  // namespace cucache::detail
