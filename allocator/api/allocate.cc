// The general path of an allocation.
#include <algorithm>
#include <bit>

#include "api/debug.h"
#include "api/engine.h"

namespace cucache::detail {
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
  if (static_cast<unsigned>(request.kind) >= kMemoryKinds) {
    throw InvalidArgument("unknown memory kind");
  }
}

}  // namespace

bool Engine::BoundToCurrentDevice() {
  return Bound(thread_state.free_key) &&
         devices_.Serving() == thread_state.pool->device();
}

Need Engine::Measure(const Request& request, int device, std::size_t* pitch) {
  Need need;
  need.alignment = std::max(request.alignment, kMinAlignment);
  *pitch = request.bytes;
  if (request.rows > 1) {
    const std::size_t unit = devices_.PitchAlignment(device);
    need.alignment = std::max(need.alignment, unit);
    *pitch = RoundUp(request.bytes, unit);
  }
  std::size_t total = 0;
  if (__builtin_mul_overflow(*pitch, request.rows, &total) ||
      total >= kMaxRequest) {
    ThrowOverflow(request);
  }
  need.used = RoundUp(total, kMinAlignment);
  need.size = RoundUp(total + options_.guard_bytes, kMinAlignment);
  const bool as_rows = request.rows > 1 && options_.guard_bytes == 0 &&
                       request.kind == MemoryKind::kDevice;
  need.row_bytes = as_rows ? request.bytes : total + options_.guard_bytes;
  need.rows = as_rows ? request.rows : 1;
  need.tag = thread_state.tag;
  return need;
}

void* Engine::Allocate(const Request& request, std::size_t* pitch_out,
                       KnownId known) {
  Check(request);
  if (request.bytes == 0 || request.rows == 0) {
    if (pitch_out != nullptr) *pitch_out = 0;
    return nullptr;
  }
  const StreamRef stream = Effective(request.stream);
  const Caller caller =
      devices().Resolve(stream, request.device, any_scope_, known);
  Note note;
  note.graphs = ScopesFor(caller.capture.capturing);
  const bool scoped = !note.graphs.empty();
  if (caller.capture.capturing && !scoped) ThrowCapturing();

  const int device =
      request.device == -1 ? caller.device : devices_.Choose(request.device);
  std::size_t pitch = 0;
  Need need = Measure(request, device, &pitch);
  // The host writes its kinds outside stream order, a graph is launched on any
  // stream, and a default handle may mean either of two devices' streams.
  const bool dress = TouchesBlocks(options_);
  need.idle = request.kind != MemoryKind::kDevice || scoped || dress ||
              caller.actor.role() == Role::kIdle ||
              (request.device != -1 && IsDefaultHandle(stream) &&
               devices_.OtherDefaults(device) != nullptr);
  Pool& pool = devices_.PoolOf(device, request.kind);

  Recorder::Entry entry(
      recorder(),
      {Recorder::Op::kAlloc, request.kind, device, need.tag, caller.actor.id,
       ThisThread().id, request.bytes, request.rows, request.alignment});
  need.witness = entry.witness();
  void* pointer = Obtain(pool, need, caller, scoped);

  if (options_.nvtx) {
    devices_.driver()->AnnounceBlock(
        pool.RegionOf(pointer), pointer,
        pitch * request.rows + options_.guard_bytes);
  }
  try {
    if (dress && Dress(*devices_.driver(), pool, options_, pointer,
                       pitch * request.rows)) {
      note.dressed = pitch * request.rows;
    }
    if (caller.actor.id_in_capture() != 0) note.capture = caller.capture.id;
    if (scoped || note.dressed != 0) pool.Annotate(pointer, note);
  } catch (...) {
    Free(pointer, StreamRef::Synchronous());
    throw;
  }
  if (!need.idle && !observed_ &&
      (request.device == -1 || stream.form() == StreamRef::Form::kRaw)) {
    Bind(pool, caller, stream);
  }
  if (pitch_out != nullptr) *pitch_out = pitch;
  return pointer;
}

void* Engine::Obtain(Pool& pool, const Need& need, const Caller& caller,
                     bool scoped) {
  const Actor& actor = caller.actor;
  if (caller.capture.id != 0 && actor.id_in_capture() != 0 &&
      pool.kind() == MemoryKind::kDevice) {
    if (void* pointer = pool.TakeFromCapture(need, actor, caller.capture.id)) {
      return pointer;
    }
  }
  if (void* pointer = pool.Take(need, actor)) return pointer;

  // Now that CUDA calls are coming anyway, a capture can be noticed.
  if (!scoped && actor.role() != Role::kRaw && actor.role() != Role::kIdle &&
      devices_.CaptureOf(caller).capturing) {
    ThrowCapturing();
  }
  const auto supply = [&] { return pool.Supply(need, actor); };
  void* pointer = supply();
  if (pointer == nullptr && pool.supplier().CouldEverSupply(need)) {
    pointer = pressure_->Relieve(
        {pool.device(), pool.kind(), need.used}, [&] { return pool.frees(); },
        supply);
  }
  if (pointer == nullptr) ThrowOutOfMemory(pool, need);
  return pointer;
}

void Engine::Bind(Pool& pool, const Caller& caller, StreamRef stream) {
  const std::uint64_t key = options_.trace.empty() ? id_ : id_ + kRecording;
  if (StreamState* state = stream.state()) {
    if (state->binding.test_and_set()) return;
    state->pool = &pool;
    state->lane = &pool.Bind(caller.actor);
    state->key.store(key, std::memory_order_release);
  } else if (stream.form() == StreamRef::Form::kNone) {
    thread_state.lane = &pool.Bind(caller.actor);
    thread_state.pool = &pool;
    thread_state.free_key = key;
    thread_state.malloc_key = devices_.ServingVaries() ? 0 : key;
  } else if (IsDefaultHandle(stream)) {
    thread_state.default_handle = {key, &pool, &pool.Bind(caller.actor)};
  } else {
    thread_state.created_handle = {key, &pool, nullptr};
  }
}

void Engine::ThrowOutOfMemory(Pool& pool, const Need& need) {
  // The program may not live to flush the trace that shows why.
  if (Recorder* trace = recorder()) trace->Flush();
  throw OutOfMemory(DescribeExhaustion(need.used, pool.Stats(), Blocks(true)));
}

}  // namespace cucache::detail
