// The free mode for the library's own adapters, inlined into their hot paths.
#pragma once

#include "api/free_mode.h"
#include "cucache/drop_in.h"

namespace cucache::detail {

// Throws InvalidArgument for a bad variable.
inline FreeMode CurrentFreeMode() {
  const FreeMode mode = KnownFreeMode();
  return mode != kUnreadMode ? mode : GetFreeMode();
}

// DropInOrder.
inline StreamRef OrderLikeCuda() {
  return OrderOf(CurrentFreeMode(), StreamRef::Synchronous());
}

inline void* MallocLikeCuda(std::size_t bytes) {
  return Malloc(bytes, OrderLikeCuda());
}

// If a capture refuses it, the block stays live.
void FreeLikeCuda(void* pointer);

}  // namespace cucache::detail
