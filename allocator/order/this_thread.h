// What a thread remembers between calls.
#pragma once

#include "order/stream_key.h"

namespace cucache::detail {

struct ThreadState {
  StreamKey key;      // Of its default stream; 0 until ThisThreadKey is called.
  std::uint32_t tag;  // Of its innermost TagScope.
  int device;         // Where a hit looks when the call does not say.
  bool unfenced;  // Its requests are BlockRequest::unfenced, as CUB's must be.
  // A call found its stream capturing, and the capture may still be open.
  bool was_capturing;
};

// The initial-exec model makes this one load, even in a shared library.
extern constinit thread_local ThreadState this_thread
    [[gnu::tls_model("initial-exec")]];

inline StreamKey ThisThreadKey() {
  if (this_thread.key == 0) this_thread.key = NewKey(Role::kThread);
  return this_thread.key;
}

}  // namespace cucache::detail
