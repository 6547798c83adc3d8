#include "api/scopes.h"

#include "order/this_thread.h"

namespace cucache::detail {

void Scopes::Open(const Scope& scope, int device) {
  std::list<Entry> opened;
  Entry& entry = opened.emplace_back(Entry{scope, ThisThreadKey()});
  ++scope.memory->open_scopes;
  try {
    pools_.ForEach([&](Pool& pool) { pool.BeforeScopeOpens(scope.memory); });
    entry.guards.emplace_back(device);
  } catch (...) {
    --scope.memory->open_scopes;
    throw;
  }
  {
    const std::lock_guard lock(mutex_);
    open_.splice(open_.end(), opened);
    any_ = true;
    ++in_process_;
  }
  pools_.CloseHits();
}

void Scopes::Close(const Scope& scope) noexcept {
  std::list<Entry> closed;  // The gate reopens last.
  {
    const std::lock_guard lock(mutex_);
    const auto entry = std::ranges::find_if(open_, [&](const Entry& each) {
      return each.scope.serial == scope.serial;
    });
    if (entry == open_.end()) return;
    closed.splice(closed.end(), open_, entry);
    any_ = !open_.empty();
    --in_process_;
  }
  pools_.CloseGraph(*scope.memory);
  --scope.memory->open_scopes;
}

std::vector<Scope> Scopes::FindOfThisThread(int device) {
  std::list<CaptureGate::Closure> guard;  // Made and ended without the lock.
  for (;;) {
    std::unique_lock lock(mutex_);
    std::vector<Scope> own;
    bool guarded = true;
    for (Entry& entry : open_) {
      if (entry.thread != ThisThreadKey()) continue;
      own.push_back(entry.scope);
      if (std::ranges::count(entry.guards, device,
                             &CaptureGate::Closure::device) != 0) {
        continue;
      }
      guarded &= !guard.empty();
      entry.guards.splice(entry.guards.end(), guard);
    }
    if (guarded) return own;
    lock.unlock();
    guard.emplace_back(device);
  }
}

}  // namespace cucache::detail
