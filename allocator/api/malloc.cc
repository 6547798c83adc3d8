// The one slow function that serves whatever Malloc's hits do not.
#include "api/malloc.h"

#include <algorithm>
#include <optional>

#include "order/capture_gate.h"
#include "report/usage_mirror.h"

namespace cucache::detail {
namespace {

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

}  // namespace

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

  Recorder* recorder = state.observers.RecorderFor(pool);
  // Made in one step, as GCC would first clear an empty optional.
  auto entry = recorder == nullptr
                   ? std::nullopt
                   : std::make_optional<Recorder::Entry>(
                         *recorder,
                         Recorder::Origin(device, request.kind, caller,
                                          state.Effective(request.stream)),
                         Shape{request.bytes, request.rows}, request.alignment,
                         wanted.tag);
  if (entry) wanted.observer = &*entry;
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
    // The graph may have used this memory already.
    allocator.FreeNoThrow(pointer, caller.capture.capturing
                                       ? request.stream
                                       : StreamRef::Synchronous());
    throw;
  }
  if (pitch != nullptr) *pitch = layout.pitch;
  return pointer;
}

}  // namespace cucache::detail
