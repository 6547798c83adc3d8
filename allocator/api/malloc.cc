// Malloc, MallocPitch and Allocate: the hit, and the one slow function that
// serves whatever the hit does not.
#include <algorithm>
#include <optional>

#include "api/state.h"
#include "order/capture_gate.h"
#include "report/usage_mirror.h"

namespace cucache {
namespace detail {
namespace {

constexpr std::size_t kMaxAlignment = std::size_t{1} << 30;

// 0 asks for none.
bool IsAlignment(std::size_t value) {
  return (value & (value - 1)) == 0 && value <= kMaxAlignment;
}

[[noreturn]] void ThrowOverflow(const Request& request) {
  throw SizeOverflow(
      "cannot allocate " +
      (request.rows == 1 ? "" : std::to_string(request.rows) + " rows of ") +
      std::to_string(request.bytes) +
      " bytes: the size overflows the largest request, " +
      FormatBytes(kMaxRequest) + " (was it a negative number?)");
}

// Everything that can be refused without asking the device.
void Check(const Request& request) {
  std::size_t total = 0;
  if (__builtin_mul_overflow(request.bytes, request.rows, &total) ||
      total >= kMaxRequest) {
    ThrowOverflow(request);
  }
  if (!IsAlignment(request.alignment)) {
    throw InvalidArgument("the alignment " + std::to_string(request.alignment) +
                          " is not a power of two up to 1 GiB");
  }
  CheckKind(request.kind);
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

// Has the other allocators of the process give back what they are not using,
// unless it is the pool's own limit that is in the way. Returns whether any
// did.
bool AskRivals(AllocatorState& state, Pool& pool, std::size_t size) {
  const Accounts accounts = pool.heap().accounts();
  if (accounts.in_use + size > accounts.budget.limit()) return false;
  std::size_t bytes = 0;
  for (const auto& rival : RivalsOf(state, pool)) {
    try {
      bytes += rival->GiveBackUnused();
    } catch (const DriverError&) {
      // That is for its own calls to report.
    }
  }
  return bytes != 0;
}

// The most that the device has for the pool, for a trace; 0 if that is not
// known.
std::size_t RoomFor(AllocatorState& state, const CuAllocatorStats& pool) {
  std::size_t available = 0;
  std::size_t total = 0;
  if (pool.kind != MemoryKind::kDevice || CaptureGate::IsShut(pool.device) ||
      state.devices.driver()->MemoryInfo(pool.device, &available, &total) !=
          Status::kSuccess) {
    return 0;
  }
  return pool.held_bytes + available;
}

// From the pool, and failing that from whoever can free memory.
void* Obtain(AllocatorState& state, Pool& pool, const BlockRequest& request,
             std::optional<Recorder::Entry>& entry) {
  if (void* pointer = pool.Take(request)) return pointer;
  const auto supply = [&] { return pool.Supply(request); };
  void* pointer = supply();
  const bool hopeless =
      pointer == nullptr && !pool.CouldEverSupply(request.size);
  if (pointer == nullptr && !hopeless && state.AwaitGraphs(pool)) {
    pointer = supply();
  }
  if (pointer == nullptr && !hopeless && AskRivals(state, pool, request.size)) {
    pointer = supply();
  }
  if (pointer == nullptr && !hopeless) {
    pointer = state.pressure->Relieve(
        {pool.device(), pool.kind(), request.used},
        [&] { return pool.heap().calls(); }, supply);
  }
  // The hit leaves the mirror alone, but the peaks are kept up to date.
  if (UsageIsMirrored() && !state.options.report.empty()) {
    MirrorUsage([&] { return state.AllStats(); });
  }
  if (pointer != nullptr) return pointer;
  const CuAllocatorStats stats = pool.Stats();
  if (entry)
    entry->Failed(stats.held_bytes, RoomFor(state, stats), stats.limit);
  throw OutOfMemory(DescribeExhaustion(request.used, stats, state.Blocks(true),
                                       CaptureGate::IsShut(pool.held_up())));
}

// A default handle means the current device's stream, even where the block is
// to be another device's. That stream is then one of its users.
void AddOtherDevice(AllocatorState& state, const Request& request,
                    BlockUsers* users) {
  if (request.device == -1 || !IsDefaultHandle(request.stream)) return;
  if (Timeline* other = state.devices.OtherDefaults(request.device)) {
    users->readers.push_back({other->shared_from_this(), nullptr});
  }
}

// Whether the shortcut's pool is the one that a valid request is for.
[[gnu::always_inline]] inline bool Serves(Shortcut shortcut,
                                          const Request& request) {
  return shortcut.pool != nullptr && request.kind == MemoryKind::kDevice &&
         (request.device == -1 || request.device == shortcut.pool->device()) &&
         IsAlignment(request.alignment);
}

// Most calls that are no hit only found the lock taken.
void* TryAgain(Shortcut shortcut, const Request& request, std::size_t* pitch) {
  if (!Serves(shortcut, request)) return nullptr;
  const Layout layout = LayOut(request, shortcut.pool->known_pitch_alignment());
  if (layout.bytes == 0) return nullptr;
  void* pointer = shortcut.pool->heap().TakeByName(
      shortcut.name, RoundUp(layout.bytes, kMinAlignment), layout.alignment);
  if (pointer != nullptr && pitch != nullptr) *pitch = layout.pitch;
  return pointer;
}

// The stream behind a request, and the device that is to serve it.
std::pair<Caller, int> ResolveRequest(AllocatorState& state,
                                      const Request& request, StreamKey name) {
  const StreamRef stream = state.Effective(request.stream);
  const bool ask = !stream.any_stream() || state.scopes.any();
  for (;;) {
    Caller caller = state.streams.Resolve(stream, request.device, ask, name);
    const int device = request.device == -1
                           ? caller.device
                           : state.devices.Choose(request.device);
    if (!state.NoticeReset(device)) return {std::move(caller), device};
  }
}

// Resolves the stream, sizes the request, takes a block and tells the
// observers.
[[gnu::noinline]] void* AllocateSlowly(CuMemoryAllocator& allocator,
                                       const Request& request,
                                       std::size_t* pitch, Shortcut shortcut) {
  AllocatorState& state = AllocatorState::Of(allocator);
  Check(request);
  if (request.bytes == 0 || request.rows == 0) {
    if (pitch != nullptr) *pitch = 0;
    return nullptr;
  }
  state.CheckNotForked();
  if (void* pointer = TryAgain(shortcut, request, pitch)) return pointer;

  const std::pair resolved = ResolveRequest(state, request, shortcut.name);
  const Caller& caller = resolved.first;
  const int device = resolved.second;
  state.captures.Collect();
  // Nothing else may know of this capture.
  std::optional<CaptureGate::Closure> guard;
  if (caller.capture.capturing) guard.emplace(caller.device);
  BlockUsers users;
  if (!state.captures.Keep(caller, device, &users.graphs)) {
    throw DriverError(Status::kCaptureUnsupported,
                      "cannot allocate in a capture: CUDA refused to tell when "
                      "the graph is destroyed");
  }
  Pool& pool = state.pools.Of(device, request.kind);
  AddOtherDevice(state, request, &users);
  const bool shared = !users.graphs.empty() || !users.readers.empty();

  const Layout layout = LayOut(
      request,
      request.rows == 1
          ? 0
          : state.pools.Of(device, MemoryKind::kDevice).PitchAlignment());
  if (layout.bytes == 0) ThrowOverflow(request);
  const std::size_t guarded = layout.bytes + state.options.guard_bytes;
  const bool as_rows =
      guarded == layout.bytes && request.kind == MemoryKind::kDevice;
  BlockRequest wanted{
      .caller = caller,
      .size = RoundUp(guarded, kMinAlignment),
      .used = RoundUp(layout.bytes, kMinAlignment),
      .alignment = layout.alignment,
      .shape = as_rows ? Shape{request.bytes, request.rows} : Shape{guarded},
      // Stream order is of no use to the host, to a fill, or to other streams,
      // on any of which a graph may be launched.
      .idle = caller.role() == Role::kIdle ||
              request.kind != MemoryKind::kDevice ||
              state.observers.touch_blocks() || shared,
      .unfenced = this_thread.unfenced,
      .tag = this_thread.tag};
  if (wanted.idle == (caller.role() == Role::kIdle)) {
    wanted.hit_name = state.OpenShortcut(pool, caller);
  }
  if (caller.branch() != 0 && !users.graphs.empty() &&
      request.kind == MemoryKind::kDevice) {
    users.capture = caller.capture.id;
    wanted.graphs = &users.graphs;
  }

  std::optional<Recorder::Entry> entry;
  if (Recorder* recorder = state.observers.RecorderFor(pool)) {
    wanted.observer = &entry.emplace(
        *recorder,
        Recorder::Origin(device, request.kind, caller,
                         state.Effective(request.stream)),
        Shape{request.bytes, request.rows}, request.alignment, wanted.tag);
  }
  void* pointer = Obtain(state, pool, wanted, entry);
  try {
    // The first growth may have made the device's context.
    if (state.devices.ContextOf(device) == 0) state.NoticeReset(device);
    if (state.observers.any() &&
        state.observers.Allocated(pool, pointer, layout.bytes)) {
      users.checked_bytes = layout.bytes;
    }
    if (shared || users.checked_bytes != 0) {
      pool.heap().AddUsers(pointer, users);
    }
  } catch (...) {
    allocator.FreeNoThrow(pointer, StreamRef::Synchronous());
    throw;
  }
  if (pitch != nullptr) *pitch = layout.pitch;
  return pointer;
}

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
