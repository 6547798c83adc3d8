// Malloc, MallocPitch and Allocate, as far as memory at hand serves them.
#include "api/malloc.h"

namespace cucache {
namespace detail {
namespace {

[[gnu::always_inline]] inline Shortcut ShortcutOf(CuMemoryAllocator& allocator,
                                                  StreamRef stream) {
  return AllocatorState::Of(allocator).shortcuts.For<Shortcuts::Call::kMalloc>(
      stream);
}

[[gnu::always_inline]] inline std::size_t BlockSize(std::size_t bytes) {
  const std::size_t size = RoundUp(bytes, kMinAlignment);
  if (size == 0) __builtin_unreachable();
  return size;
}

// The hit of Malloc. `slowly` has the arguments again.
template <bool kInlineMiss = false, typename Slowly>
[[gnu::always_inline]] inline void* HitBytes(Shortcut shortcut,
                                             std::size_t bytes, Slowly slowly) {
  if (shortcut.pool == nullptr || bytes - 1 >= kMaxRequest - 1) [[unlikely]] {
    return slowly();
  }
  return shortcut.pool->heap().TakeOr<kInlineMiss, kMinAlignment>(
      shortcut.name, BlockSize(bytes), slowly);
}

// The hit of a request that may have rows and an alignment. It knows the two
// alignments that nearly all have, since a constant makes the miss much
// shorter.
template <typename Slowly>
[[gnu::always_inline]] inline void* HitRows(Shortcut shortcut,
                                            const Request& request,
                                            std::size_t* pitch, Slowly slowly) {
  constexpr std::size_t kTextureAlignment = 512;
  if (shortcut.pool == nullptr) [[unlikely]] {
    return slowly();
  }
  const Layout layout = LayOut(request, shortcut.pool->known_pitch_alignment());
  if (layout.bytes == 0 || layout.alignment > kTextureAlignment) [[unlikely]] {
    return slowly();
  }
  Heap& heap = shortcut.pool->heap();
  const std::size_t size = BlockSize(layout.bytes);
  void* pointer =
      layout.alignment == kTextureAlignment
          ? heap.TakeOr<true, kTextureAlignment>(shortcut.name, size, slowly)
          : heap.TakeOr<true, kMinAlignment>(shortcut.name, size, slowly);
  if (pitch != nullptr) *pitch = layout.pitch;
  return pointer;
}

// The shortcut of a call that must first ask CUDA about its stream.
//
// A pair of calls that name no stream asks about captures once, and in Free,
// where the harm would be done. But Synchronous() and Deferred() are asked
// here, since their Free serves garbage collectors, and must never ruin a
// capture.
[[gnu::always_inline]] inline Shortcut AskFor(CuMemoryAllocator& allocator,
                                              std::size_t bytes,
                                              std::size_t rows,
                                              StreamRef stream) {
  if (bytes - 1 >= kMaxRequest - 1 || rows == 0) [[unlikely]] {
    return {};
  }
  AllocatorState& state = AllocatorState::Of(allocator);
  if (stream.any_stream() && !state.forked) {
    state.devices.count();
    state.ThrowIfCaptureRefuses("allocate");
  }
  return state.shortcuts.Ask<Shortcuts::Call::kMalloc>(state.Effective(stream),
                                                       state.devices);
}

// The three hits again, for such calls. The first two take their arguments in
// registers, so that the first try can jump to them.

[[gnu::noinline, gnu::flatten]] void* MallocAsking(CuMemoryAllocator& allocator,
                                                   std::size_t bytes,
                                                   StreamRef stream) {
  const Shortcut shortcut = AskFor(allocator, bytes, 1, stream);
  return HitBytes</*kInlineMiss=*/true>(shortcut, bytes, [&] {
    return AllocateSlowly(allocator, {.bytes = bytes, .stream = stream},
                          nullptr, shortcut);
  });
}

[[gnu::noinline, gnu::flatten]] void* MallocPitchAsking(
    CuMemoryAllocator& allocator, std::size_t bytes, std::size_t rows,
    std::size_t* pitch, StreamRef stream) {
  const Shortcut shortcut = AskFor(allocator, bytes, rows, stream);
  return HitRows(
      shortcut, {.bytes = bytes, .rows = rows, .stream = {}}, pitch, [&] {
        return AllocateSlowly(allocator,
                              {.bytes = bytes, .rows = rows, .stream = stream},
                              pitch, shortcut);
      });
}

[[gnu::noinline, gnu::flatten]] void* AllocateAsking(
    CuMemoryAllocator& allocator, const Request& request, std::size_t* pitch) {
  const Shortcut shortcut =
      AskFor(allocator, request.bytes, request.rows, request.stream);
  const auto slowly = [&] {
    return AllocateSlowly(allocator, request, pitch, shortcut);
  };
  return Serves(shortcut, request) ? HitRows(shortcut, request, pitch, slowly)
                                   : slowly();
}

[[noreturn, gnu::noinline]] void ThrowNoPitch() {
  throw InvalidArgument("MallocPitch's `pitch` is null");
}

std::size_t* Given(std::size_t* pitch) {
  if (pitch == nullptr) ThrowNoPitch();
  return pitch;
}

}  // namespace
}  // namespace detail

using detail::Given;
using detail::HitBytes;
using detail::HitRows;
using detail::MallocAsking;
using detail::MallocPitchAsking;
using detail::Serves;
using detail::ShortcutOf;

void* CuMemoryAllocator::Malloc(std::size_t bytes) {
  return HitBytes(ShortcutOf(*this, detail::InOrderIfAsync()), bytes,
                  [=, this] { return MallocAsking(*this, bytes, {}); });
}

void* CuMemoryAllocator::Malloc(std::size_t bytes, StreamRef stream) {
  return HitBytes(ShortcutOf(*this, stream), bytes,
                  [=, this] { return MallocAsking(*this, bytes, stream); });
}

[[gnu::flatten]] void* CuMemoryAllocator::MallocPitch(std::size_t row_bytes,
                                                      std::size_t rows,
                                                      std::size_t* pitch) {
  return HitRows(ShortcutOf(*this, detail::InOrderIfAsync()),
                 {.bytes = row_bytes, .rows = rows, .stream = {}}, Given(pitch),
                 [=, this] {
                   return MallocPitchAsking(*this, row_bytes, rows, pitch, {});
                 });
}

[[gnu::flatten]] void* CuMemoryAllocator::MallocPitch(std::size_t row_bytes,
                                                      std::size_t rows,
                                                      std::size_t* pitch,
                                                      StreamRef stream) {
  return HitRows(ShortcutOf(*this, stream),
                 {.bytes = row_bytes, .rows = rows, .stream = {}}, Given(pitch),
                 [=, this] {
                   return MallocPitchAsking(*this, row_bytes, rows, pitch,
                                            stream);
                 });
}

[[gnu::flatten]] void* CuMemoryAllocator::Allocate(const Request& request,
                                                   std::size_t* pitch) {
  const detail::Shortcut shortcut = ShortcutOf(*this, request.stream);
  const auto slowly = [&] {
    return detail::AllocateAsking(*this, request, pitch);
  };
  return Serves(shortcut, request) ? HitRows(shortcut, request, pitch, slowly)
                                   : slowly();
}

}  // namespace cucache
