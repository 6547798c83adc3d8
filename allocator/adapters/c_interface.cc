// The C interface's allocations and frees. c_control.cc has the rest.
#include <string>

#include "adapters/error_codes.h"
#include "adapters/order.h"
#include "adapters/wrap.h"
#include "cucache/cucache.h"

namespace cucache::detail {
namespace {

// CUDA's values, as this file also builds without its headers.
constexpr unsigned kHostAllocFlags = 0x7;  // Portable, mapped, write-combined.
constexpr unsigned kAttachGlobal = 0x1;
constexpr unsigned kAttachHost = 0x2;

// cudaMallocPitch pads a single row too, where MallocPitch does not.
[[gnu::noinline]] void* MallocPaddedRow(std::size_t width, std::size_t* pitch,
                                        StreamRef stream) {
  CuMemoryAllocator& pool = DefaultAllocator();
  const std::size_t unit = pool.PitchAlignment(pool.DeviceOf(stream));
  const std::size_t padded =
      width > SIZE_MAX - unit ? width : (width + unit - 1) / unit * unit;
  return Allocate({padded, 1, unit, MemoryKind::kDevice, -1, stream}, pitch);
}

void* MallocRows(std::size_t* pitch, std::size_t width, std::size_t height,
                 StreamRef stream) {
  if (height == 1 && width != 0 && pitch != nullptr) [[unlikely]] {
    return MallocPaddedRow(width, pitch, stream);
  }
  return MallocPitch(width, height, pitch, stream);
}

cucacheError_t MallocKind(void** pointer, std::size_t bytes, MemoryKind kind) {
  return Allocating(pointer,
                    [&] { return AdapterMalloc(bytes, 0, kind, StreamRef()); });
}

// Whether the Free that is throwing had nothing to do with `pointer`.
bool WasForeign(const void* pointer) {
  try {
    throw;
  } catch (const InvalidArgument&) {  // A bad pointer, or a bad environment.
    return cucacheOwns(pointer) == 0;
  } catch (...) {
    return false;
  }
}

}  // namespace

// Asking Owns first would add half to a hot pair, while an exception is small
// beside the real cudaFree that follows it.
cucacheError_t FreeOrForward(void* pointer, cucacheError_t (*foreign)(void*)) {
  if (pointer != nullptr) [[likely]] {
    try {
      FreeLikeCuda(pointer);
      return Code(Status::kSuccess);
    } catch (...) {
      if (!WasForeign(pointer)) return FailWithException();
    }
  }
  return foreign(pointer);
}

}  // namespace cucache::detail

namespace detail = cucache::detail;
using cucache::DefaultAllocator;
using cucache::MemoryKind;
using cucache::Status;
using detail::Allocating;
using detail::Fail;
using detail::Guarded;

cucacheError_t cucacheMalloc(void** pointer, size_t bytes) {
  return Allocating(pointer, [&] { return detail::MallocLikeCuda(bytes); });
}

cucacheError_t cucacheMallocPitch(void** pointer, size_t* pitch, size_t width,
                                  size_t height) {
  return Allocating(pointer, [=] {
    return detail::MallocRows(pitch, width, height, detail::OrderLikeCuda());
  });
}

cucacheError_t cucacheMallocHost(void** pointer, size_t bytes) {
  return detail::MallocKind(pointer, bytes, MemoryKind::kPinned);
}

cucacheError_t cucacheHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  if ((flags & ~detail::kHostAllocFlags) != 0) {
    return Fail(Status::kInvalidValue, "unknown flags for pinned memory");
  }
  return cucacheMallocHost(pointer, bytes);
}

cucacheError_t cucacheMallocManaged(void** pointer, size_t bytes,
                                    unsigned flags) {
  if (flags != detail::kAttachGlobal) {
    return Fail(flags == detail::kAttachHost ? Status::kNotSupported
                                             : Status::kInvalidValue,
                "managed memory takes only the flag cudaMemAttachGlobal");
  }
  if (bytes == 0) {
    return Fail(Status::kInvalidValue, "managed memory cannot have size 0");
  }
  return detail::MallocKind(pointer, bytes, MemoryKind::kManaged);
}

cucacheError_t cucacheFree(void* pointer) {
  return Guarded([&] { detail::FreeLikeCuda(pointer); });
}

cucacheError_t cucacheFreeHost(void* pointer) {
  return Guarded([&] {
    if (pointer == nullptr) return;
    const auto block = DefaultAllocator().FindBlock(pointer);
    if (block && block->kind != MemoryKind::kPinned) {
      throw cucache::BadPointer(std::string("cannot free a block of ") +
                                Name(block->kind) + " memory as pinned memory");
    }
    detail::FreeLikeCuda(pointer);
  });
}

cucacheError_t cucacheSetFreeMode(cucacheFreeMode mode) {
  static_assert(cucacheFreeModeDeferred ==
                    static_cast<int>(cucache::FreeMode::kDeferred) &&
                cucacheFreeModeDefault ==
                    static_cast<int>(cucache::FreeMode::kDefault));
  return Guarded(
      [&] { cucache::SetFreeMode(static_cast<cucache::FreeMode>(mode)); });
}

cucacheError_t cucacheNotePeerAccess(int device, int peer) {
  return Guarded([&] { cucache::NotePeerAccess(device, peer); });
}

cucacheError_t cucacheMallocAsync(void** pointer, size_t bytes,
                                  cucacheStream_t stream) {
  return Allocating(pointer, [&] { return cucache::Malloc(bytes, stream); });
}

cucacheError_t cucacheMallocPitchAsync(void** pointer, size_t* pitch,
                                       size_t width, size_t height,
                                       cucacheStream_t stream) {
  return Allocating(pointer, [&] {
    return detail::MallocRows(pitch, width, height, stream);
  });
}

cucacheError_t cucacheFreeAsync(void* pointer, cucacheStream_t stream) {
  return Guarded([&] { cucache::Free(pointer, stream); });
}

cucacheError_t cucacheRecordStream(void* pointer, cucacheStream_t stream) {
  return Guarded([&] { cucache::RecordStream(pointer, stream); });
}

int cucacheOwns(const void* pointer) {
  try {
    return pointer != nullptr && DefaultAllocator().Owns(pointer);
  } catch (...) {  // A bad environment, so nothing was ever allocated.
    return 0;
  }
}
