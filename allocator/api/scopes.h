// An allocator's open GraphScopes.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "api/pools.h"
#include "order/capture_gate.h"

namespace cucache::detail {

// A GraphScope, as others know it.
struct Scope {
  std::uint64_t serial = 0;  // Never 0, and never reused.
  std::shared_ptr<GraphMemory> memory;
};

class Scopes {
 public:
  explicit Scopes(Pools& pools) : pools_(pools) {}

  bool any() const { return any_; }
  static bool AnyInProcess() { return in_process_ != 0; }

  // Opens it on this thread, and guards captures on `device`.
  void Open(const Scope& scope, int device);
  // Does nothing if it is not open.
  void Close(const Scope& scope) noexcept;

  // Those that this thread has open, which from now on guard `device` too.
  std::vector<Scope> OfThisThread(int device) {
    return any_ ? FindOfThisThread(device) : std::vector<Scope>();
  }

 private:
  struct Entry {
    Scope scope;
    StreamKey thread;
    std::list<CaptureGate::Closure> guards{};
  };

  std::vector<Scope> FindOfThisThread(int device);

  static inline std::atomic<int> in_process_{0};
  Pools& pools_;
  std::atomic<bool> any_{false};
  std::mutex mutex_;
  std::list<Entry> open_;  // Under it.
};

}  // namespace cucache::detail
