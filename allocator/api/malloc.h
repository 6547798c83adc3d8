// What Malloc's hits and its slow function share.
#pragma once

#include <algorithm>

#include "api/state.h"

namespace cucache::detail {

inline constexpr std::size_t kMaxAlignment = std::size_t{1} << 30;

// 0 asks for none.
inline bool IsAlignment(std::size_t value) {
  return (value & (value - 1)) == 0 && value <= kMaxAlignment;
}

// A request's rows, padded to a multiple of `unit`.
struct Layout {
  std::size_t pitch = 0;
  std::size_t bytes = 0;  // 0 if there are none, or too many.
  std::size_t alignment = kMinAlignment;
};

[[gnu::always_inline]] inline Layout LayOut(const Request& request,
                                            std::size_t unit) {
  const std::size_t alignment = std::max(request.alignment, kMinAlignment);
  Layout layout{request.bytes, request.bytes, alignment};
  if (request.rows != 1) {
    // This is 0 if the unit is, or if the rounding wraps.
    layout.pitch = RoundUp(request.bytes, unit);
    layout.alignment = std::max(alignment, unit);
    if (__builtin_mul_overflow(layout.pitch, request.rows, &layout.bytes))
      return {};
  }
  return layout.bytes < kMaxRequest ? layout : Layout{};
}

// Whether the shortcut's pool is the one that a valid request is for.
[[gnu::always_inline]] inline bool Serves(Shortcut shortcut,
                                          const Request& request) {
  return shortcut.pool != nullptr && request.kind == MemoryKind::kDevice &&
         (request.device == -1 || request.device == shortcut.pool->device()) &&
         IsAlignment(request.alignment);
}

// Checks the request, resolves its stream, takes a block and tells the
// observers. `shortcut` is what the hit found, so that CUDA is not asked twice.
void* AllocateSlowly(CuMemoryAllocator& allocator, const Request& request,
                     std::size_t* pitch, Shortcut shortcut);

}  // namespace cucache::detail
