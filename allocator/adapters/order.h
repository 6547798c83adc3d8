// DropInOrder() for the library's own adapters, inlined into their hot paths.
#pragma once

#include <atomic>

#include "cucache/drop_in.h"

namespace cucache::detail {

enum class FreeMode { kUnread, kWaits, kAsync };
[[gnu::visibility("hidden")]] extern constinit std::atomic<FreeMode> free_mode;

// Until the environment has been read this is false, which is the safe answer.
inline bool FreeIsAsync() {
  return free_mode.load(std::memory_order_relaxed) == FreeMode::kAsync;
}

void* MallocInDropInOrder(std::size_t bytes);

inline void* MallocLikeCuda(std::size_t bytes) {
  if (FreeIsAsync()) [[likely]] {
    return Malloc(bytes);
  }
  return MallocInDropInOrder(bytes);
}

inline void FreeLikeCuda(void* pointer) {
  if (FreeIsAsync()) [[likely]] {
    return Free(pointer);
  }
  Free(pointer, StreamRef::Synchronous());
}

}  // namespace cucache::detail
