// Tells cucache when PyTorch may be capturing a graph.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "cucache/allocator.h"

namespace cucache::pytorch {

// One GraphScope is open for as long as any capture is, so that cucache does
// nothing that would ruin one. The scope need not outlive the capture: the
// memory that a graph keeps is its private pool's, which cucache sees as live.
class Captures {
 public:
  void Begin() {
    const std::lock_guard lock(mutex_);
    if (count_ == 0) scope_.emplace();
    ++count_;
  }

  void End() {
    const std::lock_guard lock(mutex_);
    if (count_ > 0 && --count_ == 0) scope_.reset();
  }

  bool any() const { return count_ > 0; }

  // Runs `action` unless there is a capture. None can begin meanwhile.
  template <typename Action>
  void IfNone(Action action) {
    const std::lock_guard lock(mutex_);
    if (count_ == 0) action();
  }

 private:
  std::mutex mutex_;
  std::atomic<int> count_ = 0;
  std::optional<GraphScope> scope_;
};

}  // namespace cucache::pytorch
