// Keeps calls that would ruin a graph capture away from open GraphScopes.
//
// Such calls are any use of the legacy stream, an event recorded late on a
// stream, a wait for a device, and giving memory back. They harm a capture on
// any thread, so the gate is the process's, not an allocator's.
#pragma once

#include <functional>
#include <shared_mutex>

namespace cucache::detail {

class CaptureGate {
 public:
  // Held across one risky call, which may be made only if the pass is true.
  class Pass {
   public:
    Pass();
    explicit operator bool() const { return granted_; }

   private:
    std::shared_lock<std::shared_mutex> lock_;
    bool granted_;
  };

  // Waits for risky calls in progress, and refuses new ones until Reopen.
  static void Shut();
  static void Reopen();

  // Runs `task` now, or if the gate is shut, when it reopens.
  static void WhenOpen(std::function<void()> task);

  // In a forked child, whose other threads are gone.
  static void ResetAfterFork();
};

}  // namespace cucache::detail
