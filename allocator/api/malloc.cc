// Malloc, MallocPitch and Allocate: the hit, and the one slow function that
// serves whatever the hit does not.
#include <algorithm>
#include <bit>

#include "api/state.h"
#include "order/capture_gate.h"

namespace cucache {
namespace detail {
namespace {

constexpr std::size_t kMaxAlignment = std::size_t{1} << 30;

[[noreturn]] void ThrowOverflow(const Request& request) {
  throw SizeOverflow(
      "cannot allocate " +
      (request.rows == 1 ? "" : std::to_string(request.rows) + " rows of ") +
      std::to_string(request.bytes) +
      " bytes: the size overflows the largest request, " +
      FormatBytes(kMaxRequest) + " (was it a negative number?)");
}

[[noreturn]] void ThrowCapturing() {
  throw DriverError(
      Status::kCaptureUnsupported,
      "cannot allocate on a stream that is capturing a graph, which would keep "
      "the address after Free; open a cucache::GraphScope before the capture");
}

// Everything that can be refused without asking the device.
void Check(const Request& request) {
  std::size_t total = 0;
  if (__builtin_mul_overflow(request.bytes, request.rows, &total) ||
      total >= kMaxRequest) {
    ThrowOverflow(request);
  }
  if (request.alignment != 0 && (!std::has_single_bit(request.alignment) ||
                                 request.alignment > kMaxAlignment)) {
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
  if (accounts.in_use + size > accounts.limit) return false;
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

// The most that the pool could hold now, for a trace; 0 if that is not known.
std::size_t RoomFor(AllocatorState& state, const CuAllocatorStats& pool) {
  std::size_t available = 0;
  std::size_t total = 0;
  if (pool.kind != MemoryKind::kDevice || CaptureGate::IsShut() ||
      state.devices.driver()->MemoryInfo(pool.device, &available, &total) !=
          Status::kSuccess) {
    return pool.limit;
  }
  const std::size_t room = pool.held_bytes + available;
  return pool.limit != 0 ? std::min(pool.limit, room) : room;
}

// From the pool, and failing that from whoever can free memory.
void* Obtain(AllocatorState& state, Pool& pool, const BlockRequest& request,
             bool scoped, Recorder::Entry& entry) {
  if (void* pointer = pool.Take(request)) return pointer;

  // Now that CUDA calls are coming anyway, a capture can be noticed.
  const Caller& caller = request.caller;
  if (!scoped &&
      (caller.role() == Role::kThread || caller.role() == Role::kStream) &&
      state.streams.CaptureOf(caller.device, caller.handle).capturing) {
    ThrowCapturing();
  }
  const auto supply = [&] { return pool.Supply(request); };
  void* pointer = supply();
  const bool hopeless =
      pointer == nullptr && !pool.CouldEverSupply(request.size);
  if (pointer == nullptr && !hopeless && AskRivals(state, pool, request.size)) {
    pointer = supply();
  }
  if (pointer == nullptr && !hopeless) {
    pointer = state.pressure->Relieve(
        {pool.device(), pool.kind(), request.used},
        [&] { return pool.heap().calls(); }, supply);
  }
  if (pointer != nullptr) return pointer;
  const CuAllocatorStats stats = pool.Stats();
  if (entry.observer() != nullptr) {
    entry.Failed(stats.held_bytes, RoomFor(state, stats));
  }
  throw OutOfMemory(DescribeExhaustion(request.used, stats, state.Blocks(true),
                                       CaptureGate::IsShut()));
}

// Whether stream order is not enough for this request's block. The host writes
// its kinds outside stream order, and so do fills. A default handle may mean
// either of two devices' streams.
bool NeedsIdleMemory(AllocatorState& state, const Request& request,
                     const Caller& caller) {
  return caller.role() == Role::kIdle || request.kind != MemoryKind::kDevice ||
         state.observers.touch_blocks() ||
         (request.device != -1 && IsDefaultHandle(request.stream) &&
          state.devices.OtherDefaults(request.device) != nullptr);
}

// Resolves the stream, sizes the request, takes a block and tells the
// observers.
[[gnu::noinline]] void* AllocateSlowly(CuMemoryAllocator& allocator,
                                       const Request& request,
                                       std::size_t* pitch) {
  AllocatorState& state = AllocatorState::Of(allocator);
  Check(request);
  if (request.bytes == 0 || request.rows == 0) {
    if (pitch != nullptr) *pitch = 0;
    return nullptr;
  }
  state.CheckNotForked();

  const Caller caller = state.streams.Resolve(
      state.Effective(request.stream), request.device, state.scopes.any());
  BlockUsers users{.graphs = state.scopes.Keeping(caller.capture.capturing)};
  const bool scoped = !users.graphs.empty();
  if (caller.capture.capturing && !scoped) ThrowCapturing();
  const int device = request.device == -1
                         ? caller.device
                         : state.devices.Choose(request.device);
  Pool& pool = state.pools.Of(device, request.kind);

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
      // A graph may be launched on any stream.
      .idle = scoped || NeedsIdleMemory(state, request, caller),
      .tag = this_thread.tag};
  if (wanted.idle == (caller.role() == Role::kIdle)) {
    wanted.hit_name = state.OpenShortcut(pool, caller);
  }
  if (caller.branch() != 0 && request.kind == MemoryKind::kDevice) {
    users.capture = caller.capture.id;
    wanted.graphs = &users.graphs;
  }

  Recorder::Entry entry(
      state.observers.recorder(),
      {Recorder::Op::kAlloc, request.kind, device, wanted.tag, caller.key,
       ThisThreadKey(), request.bytes, request.rows, request.alignment});
  wanted.observer = entry.observer();
  void* pointer = Obtain(state, pool, wanted, scoped, entry);
  try {
    if (state.observers.any() &&
        state.observers.Allocated(pool, pointer, layout.bytes)) {
      users.checked_bytes = layout.bytes;
    }
    if (scoped || users.checked_bytes != 0)
      pool.heap().AddUsers(pointer, users);
  } catch (...) {
    allocator.Free(pointer, StreamRef::Synchronous());
    throw;
  }
  if (pitch != nullptr) *pitch = layout.pitch;
  return pointer;
}

// Inlined into each public function, which folds away what it does not use.
[[gnu::always_inline]] inline void* AllocateOn(CuMemoryAllocator& allocator,
                                               const Request& request,
                                               std::size_t* pitch) {
  const auto [pool, name] =
      AllocatorState::Of(allocator).shortcuts.For<Shortcuts::Call::kMalloc>(
          request.stream);
  if (pool != nullptr && request.kind == MemoryKind::kDevice &&
      (request.device == -1 || request.device == pool->device()) &&
      (request.alignment & (request.alignment - 1)) == 0 &&
      request.alignment <= kMaxAlignment) [[likely]] {
    const Layout layout = LayOut(request, pool->known_pitch_alignment());
    if (layout.bytes != 0) [[likely]] {
      const std::size_t size = RoundUp(layout.bytes, kMinAlignment);
      if (size == 0) __builtin_unreachable();
      if (void* pointer = pool->heap().TryTake(name, size, layout.alignment,
                                               this_thread.tag)) [[likely]] {
        if (pitch != nullptr) *pitch = layout.pitch;
        return pointer;
      }
    }
  }
  // A copy, so that the hit need not build the request in memory.
  return AllocateSlowly(allocator, Request(request), pitch);
}

[[gnu::always_inline]] inline Request Rows(std::size_t bytes, std::size_t rows,
                                           StreamRef stream) {
  return {bytes, rows, 0, MemoryKind::kDevice, -1, stream};
}

std::size_t* Given(std::size_t* pitch) {
  if (pitch == nullptr) throw InvalidArgument("MallocPitch's `pitch` is null");
  return pitch;
}

}  // namespace
}  // namespace detail

using detail::AllocateOn;
using detail::Given;
using detail::Rows;

[[gnu::flatten]] void* CuMemoryAllocator::Malloc(std::size_t bytes) {
  return AllocateOn(*this, Rows(bytes, 1, {}), nullptr);
}

[[gnu::flatten]] void* CuMemoryAllocator::Malloc(std::size_t bytes,
                                                 StreamRef stream) {
  return AllocateOn(*this, Rows(bytes, 1, stream), nullptr);
}

[[gnu::flatten]] void* CuMemoryAllocator::MallocPitch(std::size_t row_bytes,
                                                      std::size_t rows,
                                                      std::size_t* pitch) {
  return AllocateOn(*this, Rows(row_bytes, rows, {}), Given(pitch));
}

[[gnu::flatten]] void* CuMemoryAllocator::MallocPitch(std::size_t row_bytes,
                                                      std::size_t rows,
                                                      std::size_t* pitch,
                                                      StreamRef stream) {
  return AllocateOn(*this, Rows(row_bytes, rows, stream), Given(pitch));
}

[[gnu::flatten]] void* CuMemoryAllocator::Allocate(const Request& request,
                                                   std::size_t* pitch) {
  return AllocateOn(*this, request, pitch);
}

}  // namespace cucache
