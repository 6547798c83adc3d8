// Keeps calls that would ruin a graph capture away from open GraphScopes.
//
// Such calls are any use of the legacy stream, an event recorded late on a
// stream, a wait for a device, and giving memory back. They harm a capture on
// any thread, so the gate is the process's, not an allocator's.
#pragma once

#include <functional>

namespace cucache::detail {

class CaptureGate {
 public:
  // Held across risky calls, which may be made only if the pass is true. Within
  // a true pass, another is true too.
  class Pass {
   public:
    Pass();
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();
    explicit operator bool() const { return granted_; }

   private:
    bool granted_;
  };

  // Waits for risky calls in progress, and refuses new ones until Reopen.
  static void Shut();
  static void Reopen();
  // Unlike a pass, this may be out of date at once.
  static bool IsShut();

  // Runs `task` under a true pass: now, or if the gate is shut, when it
  // reopens.
  static void WhenOpen(std::function<void()> task);
};

}  // namespace cucache::detail
