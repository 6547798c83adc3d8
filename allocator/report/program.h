// What is known of a program whose CUDA calls are intercepted.
#pragma once

#include <array>
#include <atomic>

#include "cucache/types.h"

namespace cucache::detail {

class Program {
 public:
  // Notes that its calls are intercepted, and reads the imports of the files
  // that it has loaded since the last time.
  static void Survey();
  static bool intercepted() { return intercepted_; }

  // Whether it can make a call that acts on a whole allocation of this kind, so
  // that each block must be one.
  static bool NeedsWhole(MemoryKind kind) {
    return needs_whole_[static_cast<int>(kind)].load(std::memory_order_relaxed);
  }
  static void NoteNeedOfWhole(MemoryKind kind) {
    needs_whole_[static_cast<int>(kind)] = true;
  }

 private:
  static inline constinit std::atomic<bool> intercepted_ = false;
  static inline constinit std::array<std::atomic<bool>, kMemoryKinds>
      needs_whole_{};
};

}  // namespace cucache::detail
