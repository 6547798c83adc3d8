// The ordering of whatever takes the place of cudaMalloc and cudaFree: the C
// namesakes, the link wrapper, `cucache run`, and the adapters when they are
// given no stream.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "cucache/allocator.h"

namespace cucache {

// What such a free does about work that may still be using the block.
enum class FreeMode {
  // Waits for the block's device, as cudaFree does. The default.
  kWait,
  // Returns at once, and holds the block back until a wait for the whole device
  // has covered it. The memory is safe on every stream.
  kDeferred,
  // Is ordered, like the allocations, on the thread's default stream, as
  // cucache::Free is. That is safe only if work on any other stream has
  // finished with a block by the time it is freed, and is ordered after the
  // default stream before it first touches one.
  kAsync,
};

// "wait", "deferred" or "async", and back. The second throws InvalidArgument.
CUCACHE_API const char* Name(FreeMode mode);
CUCACHE_API FreeMode ParseFreeMode(std::string_view text);

// Sets the mode for the whole process, in place of CUCACHE_FREE_MODE. Blocks
// may be live.
CUCACHE_API void SetFreeMode(FreeMode mode);
// True, or CUCACHE_ASYNC_FREE=1, is kAsync; false is the default.
CUCACHE_API void SetAsyncFree(bool on);

// The mode, and the stream argument that has its effect: Synchronous(),
// Deferred() or none. Both throw InvalidArgument for a bad variable.
CUCACHE_API FreeMode GetFreeMode();
CUCACHE_API StreamRef DropInOrder();

// Says that work on `device` may use the memory of `peer`, as it may after
// cudaDeviceEnablePeerAccess. From then on a synchronous or deferred free of
// that memory covers `device` too, as cudaFree does, in every allocator. Throws
// InvalidArgument for a negative device.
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
