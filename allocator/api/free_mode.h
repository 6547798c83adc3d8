// The process's free mode, for hot paths.
#pragma once

#include <atomic>

#include "cucache/free_mode.h"
#include "cucache/stream.h"

namespace cucache::detail {

// Until GetFreeMode has read the environment, as it has once there is an
// allocator.
inline constexpr FreeMode kUnreadMode{-1};
[[gnu::visibility("hidden")]] extern constinit std::atomic<FreeMode> free_mode;

inline FreeMode KnownFreeMode() {
  return free_mode.load(std::memory_order_relaxed);
}

// The stream argument that has the effect of `mode`. Each way in has its own
// `by_default`.
constexpr StreamRef OrderOf(FreeMode mode, StreamRef by_default) {
  return mode == FreeMode::kAsync      ? StreamRef::ThreadDefault()
         : mode == FreeMode::kDeferred ? StreamRef::Deferred()
         : mode == FreeMode::kWait     ? StreamRef::Synchronous()
                                       : by_default;
}

// For the hit, which serves a call with no stream in that one mode.
inline StreamRef InOrderIfAsync() {
  return KnownFreeMode() == FreeMode::kAsync ? StreamRef::ThreadDefault()
                                             : StreamRef();
}

}  // namespace cucache::detail
