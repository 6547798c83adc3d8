#include "base/lock.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace cucache::detail {
namespace {

void Pause(int times) {
  for (int i = 0; i < times; ++i) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
}

}  // namespace

void Lock::Wait() noexcept {
  const auto acquired = [this] {
    return !held_.load(std::memory_order_relaxed) &&
           !held_.exchange(true, std::memory_order_acquire);
  };
  for (const int pauses : {32, 128}) {
    Pause(pauses);
    if (acquired()) return;
  }
  // The holder has lost its core, or is taking the lock again and again.
  using std::chrono::microseconds;
  for (microseconds nap(20);; nap = std::min(2 * nap, microseconds(1000))) {
    std::this_thread::sleep_for(nap);
    if (acquired()) return;
  }
}

}  // namespace cucache::detail
