// The free mode for the library's own adapters, inlined into their hot paths.
#pragma once

#include <atomic>

#include "cucache/drop_in.h"

namespace cucache::detail {

// The free mode, with two more states. Both act as kWait, the safe answer.
enum class FreeSetting {
  kUnread = -1,  // The first allocation reads the environment.
  kWait = static_cast<int>(FreeMode::kWait),
  kDeferred = static_cast<int>(FreeMode::kDeferred),
  kAsync = static_cast<int>(FreeMode::kAsync),
  kUnchosen,  // Nobody named a mode, so Kaldi keeps its own order.
};
[[gnu::visibility("hidden")]] extern constinit std::atomic<FreeSetting>
    free_setting;

inline FreeSetting CurrentFreeSetting() {
  return free_setting.load(std::memory_order_relaxed);
}

// The order of a drop-in call in a mode other than kAsync.
inline StreamRef SafeOrder(FreeSetting setting) {
  return setting == FreeSetting::kDeferred ? StreamRef::Deferred()
                                           : StreamRef::Synchronous();
}

inline StreamRef OrderOf(FreeSetting setting) {
  return setting == FreeSetting::kAsync ? StreamRef() : SafeOrder(setting);
}

void* MallocInDropInOrder(std::size_t bytes);

inline void* MallocLikeCuda(std::size_t bytes) {
  const FreeSetting setting = CurrentFreeSetting();
  if (setting == FreeSetting::kAsync) return Malloc(bytes);
  if (setting == FreeSetting::kUnread) [[unlikely]] {
    return MallocInDropInOrder(bytes);
  }
  return Malloc(bytes, SafeOrder(setting));
}

inline void FreeLikeCuda(void* pointer) {
  const FreeSetting setting = CurrentFreeSetting();
  if (setting == FreeSetting::kAsync) return Free(pointer);
  Free(pointer, SafeOrder(setting));
}

}  // namespace cucache::detail
