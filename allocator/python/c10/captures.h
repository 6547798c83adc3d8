// Tells cucache when PyTorch may be capturing a graph.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "cucache/allocator.h"

namespace cucache::pytorch {

// One GraphScope is open for as long as any capture is, so that cucache does
// nothing that would ruin one. A graph's tensors are in its private pool, which
// cucache sees as live. What the scope keeps is whatever else is allocated in a
// capture, by CuPy or an extension.
class Captures {
 public:
  // Returns the scope, which must live as long as the graph.
  std::shared_ptr<GraphScope> Begin() {
    const std::lock_guard lock(mutex_);
    if (count_ == 0) {
      scope_ = std::make_shared<GraphScope>();
      opener_ = std::this_thread::get_id();
    }
    ++count_;
    return scope_;
  }

  void End() {
    const std::lock_guard lock(mutex_);
    if (count_ == 0 || --count_ > 0) return;
    std::exchange(scope_, nullptr)->Close();
    opener_ = std::thread::id();
    for (const auto& [pointer, stream] : std::exchange(postponed_, {})) {
      FreeNoThrow(pointer, stream);
    }
  }

  bool any() const { return count_ > 0; }

  // The scope would keep whatever its own thread frees, whereas PyTorch reuses
  // an older tensor that dies during a capture. So that free comes after it.
  void Free(void* pointer, StreamRef stream) {
    if (any() && opener_ == std::this_thread::get_id()) [[unlikely]] {
      const std::lock_guard lock(mutex_);
      if (any()) {
        postponed_.emplace_back(pointer, stream);
        return;
      }
    }
    FreeNoThrow(pointer, stream);
  }

  // Runs `action` unless there is a capture, and then `otherwise`. None can
  // begin or end meanwhile.
  template <typename Action, typename Otherwise = void (*)()>
  void IfNone(
      Action action, Otherwise otherwise = [] {}) {
    const std::lock_guard lock(mutex_);
    count_ == 0 ? action() : otherwise();
  }

 private:
  std::mutex mutex_;
  std::atomic<int> count_ = 0;
  std::atomic<std::thread::id> opener_;
  std::shared_ptr<GraphScope> scope_;
  std::vector<std::pair<void*, StreamRef>> postponed_;
};

}  // namespace cucache::pytorch
