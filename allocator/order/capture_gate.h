// Keeps calls that would ruin a graph capture away from the devices on which
// one is known to be open, or has been announced.
//
// Such calls are any use of the legacy stream, an event recorded late on a
// stream, a wait for a device, and giving memory back. They harm a capture on
// any thread, so the gate is the process's, not an allocator's.
#pragma once

#include <atomic>
#include <functional>

namespace cucache::detail {

class CaptureGate {
 public:
  static constexpr int kAnyDevice = -1;

  // Held across risky calls on a device, which may be made only if the pass is
  // true. Within a true pass, another that it covers is true too.
  class Pass {
   public:
    explicit Pass(int device = kAnyDevice);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();
    explicit operator bool() const { return granted_; }

   private:
    const int device_;
    const Pass* const outer_;  // The thread's, if the gate knows of it.
    bool granted_ = true;
  };

  // Shuts the gate for as long as it lives.
  class Closure {
   public:
    explicit Closure(int device) : device_(device) { Shut(device); }
    Closure(const Closure&) = delete;
    Closure& operator=(const Closure&) = delete;
    ~Closure() { Reopen(device_); }
    int device() const { return device_; }

   private:
    const int device_;
  };

  // Refuses risky calls on `device` until Reopen, and waits for those in
  // progress. Other devices go on: a wait for one of them may be for a
  // collective that needs this thread.
  static void Shut(int device);
  static void Reopen(int device) noexcept;
  // Unlike a pass, this may be out of date at once.
  static bool IsShut(int device = kAnyDevice) {
    return closures_.load() != 0 && FindShut(device);
  }

  // Runs `task` under a true pass for every device: now, or if the gate is
  // shut, when it reopens.
  static void WhenOpen(std::function<void()> task);

 private:
  static bool FindShut(int device);

  static inline std::atomic<int> closures_{0};  // A forked child's is too high.
};

}  // namespace cucache::detail
