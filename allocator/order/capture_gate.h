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
  static constexpr int kAnyDevice = -1;

  // Held across risky calls, which may be made only if the pass is true. Within
  // a true pass, another is true too. One that names a device is for a call
  // that can harm only that device's captures.
  class Pass {
   public:
    explicit Pass(int device = kAnyDevice);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();
    explicit operator bool() const { return granted_; }

   private:
    const int device_;
    bool granted_;
  };

  // Refuses risky calls until Reopen, and waits for those in progress that
  // could harm a capture on `device`. A wait for another device may be for a
  // collective that needs this thread.
  static void Shut(int device = kAnyDevice);
  static void Reopen();
  // Unlike a pass, this may be out of date at once.
  static bool IsShut();

  // Runs `task` under a true pass: now, or if the gate is shut, when it
  // reopens.
  static void WhenOpen(std::function<void()> task);
};

}  // namespace cucache::detail
