#include "api/pressure.h"

#include <algorithm>
#include <utility>

namespace cucache::detail {

std::uint64_t PressureCallbacks::Add(PressureCallback callback,
                                     PressureStage stage) {
  if (!callback) throw InvalidArgument("the pressure callback is empty");
  const std::lock_guard lock(mutex_);
  const auto later =
      std::find_if(entries_.begin(), entries_.end(),
                   [&](const auto& entry) { return entry->stage > stage; });
  entries_.insert(
      later, std::make_shared<Entry>(
                 Entry{++last_id_, stage, std::move(callback), false, {}}));
  return last_id_;
}

void PressureCallbacks::Remove(std::uint64_t id) {
  std::shared_ptr<Entry> entry;  // Its captures are destroyed without the lock.
  std::unique_lock lock(mutex_);
  const auto found = std::find_if(entries_.begin(), entries_.end(),
                                  [&](const auto& e) { return e->id == id; });
  if (found == entries_.end()) return;
  entry = *found;
  entries_.erase(found);
  entry->removed = true;
  returned_.wait(lock, [&] {
    return std::all_of(entry->runners.begin(), entry->runners.end(),
                       [](std::thread::id runner) {
                         return runner == std::this_thread::get_id();
                       });
  });
}

bool PressureCallbacks::Run(Entry& entry, const Pressure& pressure) {
  const std::thread::id self = std::this_thread::get_id();
  {
    const std::lock_guard lock(mutex_);
    // A callback's own allocations do not call it again.
    if (entry.removed ||
        std::count(entry.runners.begin(), entry.runners.end(), self) != 0) {
      return false;
    }
    entry.runners.push_back(self);
  }
  const auto leave = [&] {
    const std::lock_guard lock(mutex_);
    std::erase(entry.runners, self);
    returned_.notify_all();
  };
  try {
    const bool freed = entry.callback(pressure);
    leave();
    return freed;
  } catch (...) {
    leave();
    throw;
  }
}

void* PressureCallbacks::Relieve(const Pressure& pressure,
                                 const std::function<std::uint64_t()>& frees,
                                 const std::function<void*()>& retry) {
  std::unique_lock lock(mutex_);
  const std::vector<std::shared_ptr<Entry>> entries = entries_;
  lock.unlock();
  for (const auto& entry : entries) {
    for (int empty_claims = 0; empty_claims < kEmptyClaims;) {
      const std::uint64_t before = frees();
      const bool claimed = Run(*entry, pressure);
      const bool freed = frees() != before;
      if (claimed || freed) {
        if (void* pointer = retry()) return pointer;
      }
      if (!claimed) break;
      empty_claims = freed ? 0 : empty_claims + 1;
    }
  }
  return nullptr;
}

}  // namespace cucache::detail
