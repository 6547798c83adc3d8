// An allocator's open GraphScopes, and which of them keep a block.
#pragma once

#include <atomic>
#include <mutex>

#include "api/pools.h"

namespace cucache::detail {

class Scopes {
 public:
  struct Scope {
    StreamKey thread;  // That opened it.
    std::shared_ptr<GraphMemory> memory;
  };

  explicit Scopes(Pools& pools) : pools_(pools) {}

  bool any() const { return any_; }
  // `scope` must stay where it is until it is closed.
  void Open(const Scope& scope);
  // Does nothing if it is not open.
  void Close(const Scope& scope);

  // The graphs that keep a block of this call.
  Graphs Keeping(bool capturing) {
    return any_ ? FindKeeping(capturing) : Graphs();
  }
  // Adds them to `graphs`, for a call that must go through even in a capture
  // with no scope. Its block is then kept for good.
  void Keep(bool capturing, Graphs* graphs);

 private:
  Graphs FindKeeping(bool capturing);

  Pools& pools_;
  std::atomic<bool> any_{false};
  std::mutex mutex_;  // Guards the rest.
  std::vector<const Scope*> open_;
  std::shared_ptr<GraphMemory> unscoped_;  // Never released.
};

}  // namespace cucache::detail
