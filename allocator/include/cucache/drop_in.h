// The ordering of whatever takes the place of cudaMalloc and cudaFree: the C
// namesakes, the link wrapper, `cucache run`, and the adapters when they are
// given no stream.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <string>

#include "cucache/allocator.h"

namespace cucache {

// The stream argument that has the free mode's effect on such a call:
// Synchronous() by default, or else Deferred() or ThreadDefault(). Throws
// InvalidArgument for a bad CUCACHE_FREE_MODE.
CUCACHE_API StreamRef DropInOrder();

// Says that work on `device` may use the memory of `peer` with no peer access
// enabled, as cudaMemcpyPeerAsync can. From then on a free of that memory that
// names no stream covers `device` too. Throws InvalidArgument for a negative
// device.
CUCACHE_API void NotePeerAccess(int device, int peer);

// OutOfMemory as Thrust and cuda::mr expect it. One class cannot be both: it
// would have two std::exception bases, and a handler for that would miss it.
class CUCACHE_API BadAlloc : public std::bad_alloc {
 public:
  explicit BadAlloc(const Error& cause)
      : message_(std::make_shared<std::string>(cause.what())) {}
  const char* what() const noexcept override { return message_->c_str(); }

 private:
  std::shared_ptr<const std::string> message_;  // Copying must not throw.
};

// For the adapters' headers. Passing no stream here means DropInOrder().
namespace detail {

CUCACHE_API void* DropInMalloc(std::size_t bytes);
CUCACHE_API void DropInFree(void* pointer) noexcept;

// Kaldi's own allocator never waits, so these are ordered on the default stream
// unless CUCACHE_FREE_MODE or SetFreeMode has named a mode.
CUCACHE_API void* DropInKaldiMalloc(std::size_t bytes);
CUCACHE_API void* DropInKaldiMallocPitch(std::size_t row_bytes,
                                         std::size_t rows, std::size_t* pitch);
CUCACHE_API void DropInKaldiFree(void* pointer);

// An overflow gives a size that every Malloc refuses.
template <typename T>
constexpr std::size_t BytesFor(std::size_t count) {
  return count <= SIZE_MAX / sizeof(T) ? count * sizeof(T) : SIZE_MAX;
}

inline void* AdapterMalloc(std::size_t bytes, std::size_t alignment,
                           MemoryKind kind, StreamRef stream) {
  const bool streamless = stream.form() == StreamRef::Form::kNone;
  if (kind == MemoryKind::kDevice && alignment <= kMinAlignment &&
      (alignment & (alignment - 1)) == 0) {
    return streamless ? DropInMalloc(bytes) : cucache::Malloc(bytes, stream);
  }
  return cucache::Allocate(
      {bytes, 1, alignment, kind, -1, streamless ? DropInOrder() : stream});
}

inline void* MallocOrBadAlloc(std::size_t bytes, std::size_t alignment,
                              MemoryKind kind, StreamRef stream) {
  try {
    return AdapterMalloc(bytes, alignment, kind, stream);
  } catch (const OutOfMemory& error) {
    throw BadAlloc(error);
  } catch (const SizeOverflow& error) {
    throw BadAlloc(error);
  }
}

inline void AdapterFree(void* pointer, StreamRef stream) noexcept {
  if (stream.form() == StreamRef::Form::kNone) {
    DropInFree(pointer);
  } else {
    cucache::FreeNoThrow(pointer, stream);
  }
}

}  // namespace detail
}  // namespace cucache
