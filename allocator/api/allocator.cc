// The public calls: each tries a fast path, and otherwise goes to the engine.
#include "cucache/allocator.h"

#include <algorithm>

#include "api/engine.h"
#include "base/messages.h"

namespace cucache {
namespace {

using detail::Engine;
using detail::kMaxRequest;
using detail::Lane;
using detail::Pool;
using detail::RoundUp;
using detail::StreamState;
using detail::thread_state;

// ---- The fast paths. Null or false means that the call was not served. ----

[[gnu::always_inline]] inline void* TryMalloc(Pool& pool, Lane& lane,
                                              std::size_t bytes) {
  if (bytes - 1 >= kMaxRequest - 1) return nullptr;
  return pool.Malloc(lane, RoundUp(bytes, kMinAlignment), kMinAlignment,
                     thread_state.tag);
}

[[gnu::always_inline]] inline void* TryMallocPitch(Pool& pool, Lane& lane,
                                                   std::size_t row_bytes,
                                                   std::size_t rows,
                                                   std::size_t* pitch) {
  const std::size_t unit =
      rows == 1 ? 1 : pool.pitch_alignment.load(std::memory_order_relaxed);
  // This is 0 if the device is not yet probed, or if the rounding wraps.
  const std::size_t padded = RoundUp(row_bytes, unit);
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(padded, rows, &bytes) ||
      bytes - 1 >= kMaxRequest - 1 || pitch == nullptr) {
    return nullptr;
  }
  void* pointer = pool.Malloc(lane, RoundUp(bytes, kMinAlignment),
                              std::max(unit, kMinAlignment), thread_state.tag);
  if (pointer != nullptr) *pitch = padded;
  return pointer;
}

// The Stream behind `stream`, if it has a lane in `engine`.
[[gnu::always_inline]] inline StreamState* BoundStream(const Engine& engine,
                                                       StreamRef stream) {
  StreamState* state = stream.state();
  return state != nullptr &&
                 engine.Bound(state->key.load(std::memory_order_acquire))
             ? state
             : nullptr;
}

[[gnu::always_inline]] inline bool TryFree(const Engine& engine,
                                           void* pointer) {
  return engine.Bound(thread_state.free_key) &&
         thread_state.pool->Free(*thread_state.lane, pointer);
}

[[gnu::always_inline]] inline bool TryFree(const Engine& engine, void* pointer,
                                           StreamRef stream) {
  if (stream.form() == StreamRef::Form::kNone) return TryFree(engine, pointer);
  const StreamState* state = BoundStream(engine, stream);
  return state != nullptr && state->pool->Free(*state->lane, pointer);
}

// ---- Where they leave off. ----

[[gnu::noinline]] void* SlowMallocPitch(Engine& engine, std::size_t row_bytes,
                                        std::size_t rows, std::size_t* pitch,
                                        StreamRef stream) {
  if (pitch == nullptr) throw InvalidArgument("MallocPitch's `pitch` is null");
  if (stream.form() == StreamRef::Form::kNone && thread_state.malloc_key == 0 &&
      engine.BoundToCurrentDevice()) {
    if (void* pointer = TryMallocPitch(*thread_state.pool, *thread_state.lane,
                                       row_bytes, rows, pitch)) {
      return pointer;
    }
  }
  return engine.Allocate({row_bytes, rows, 0, MemoryKind::kDevice, -1, stream},
                         pitch);
}

[[gnu::noinline]] void* SlowMalloc(Engine& engine, std::size_t bytes,
                                   StreamRef stream) {
  std::size_t pitch = 0;
  return SlowMallocPitch(engine, bytes, 1, &pitch, stream);
}

[[gnu::noinline]] bool SlowFreeNoThrow(Engine& engine, void* pointer,
                                       StreamRef stream) noexcept {
  try {
    engine.Free(pointer, stream);
    return true;
  } catch (const std::exception& error) {
    detail::Warn(error.what());
    return false;
  }
}

// For an allocator that is not the process's.
CuAllocatorOptions OwnOptionsFromEnvironment() {
  CuAllocatorOptions options = CuAllocatorOptions::FromEnvironment();
  options.report.clear();
  options.trace.clear();
  return options;
}

std::atomic<CuMemoryAllocator*> default_allocator{nullptr};

CuAllocatorOptions FollowingTheDevice(CuAllocatorOptions options) {
  if (options.device == kFirstDevice) options.device = kCurrentDevice;
  return options;
}

[[gnu::noinline]] CuMemoryAllocator& MakeDefaultAllocator() {
  static auto* const allocator = new CuMemoryAllocator(
      FollowingTheDevice(CuAllocatorOptions::FromEnvironment()));
  default_allocator.store(allocator, std::memory_order_release);
  return *allocator;
}

// This runs after the program's static destructors, which may free blocks.
[[gnu::destructor]] void ShutDownDefaultAllocator() {
  if (CuMemoryAllocator* allocator = default_allocator) {
    Engine::Of(*allocator).Shutdown();
  }
}

}  // namespace

CuMemoryAllocator::CuMemoryAllocator()
    : CuMemoryAllocator(OwnOptionsFromEnvironment()) {}

CuMemoryAllocator::CuMemoryAllocator(const CuAllocatorOptions& options)
    : engine_(std::make_unique<Engine>(options)) {}

CuMemoryAllocator::~CuMemoryAllocator() {
  engine_->Shutdown();
  Engine::Retire(std::move(engine_));
}

void* CuMemoryAllocator::Malloc(std::size_t bytes) {
  if (engine_->Bound(thread_state.malloc_key)) [[likely]] {
    if (void* pointer =
            TryMalloc(*thread_state.pool, *thread_state.lane, bytes)) [[likely]]
      return pointer;
  }
  return SlowMalloc(*engine_, bytes, {});
}

void* CuMemoryAllocator::Malloc(std::size_t bytes, StreamRef stream) {
  if (stream.form() == StreamRef::Form::kNone) return Malloc(bytes);
  if (const StreamState* state = BoundStream(*engine_, stream)) {
    if (void* pointer = TryMalloc(*state->pool, *state->lane, bytes)) {
      return pointer;
    }
  }
  return SlowMalloc(*engine_, bytes, stream);
}

void* CuMemoryAllocator::MallocPitch(std::size_t row_bytes, std::size_t rows,
                                     std::size_t* pitch) {
  if (engine_->Bound(thread_state.malloc_key)) [[likely]] {
    if (void* pointer = TryMallocPitch(*thread_state.pool, *thread_state.lane,
                                       row_bytes, rows, pitch)) [[likely]]
      return pointer;
  }
  return SlowMallocPitch(*engine_, row_bytes, rows, pitch, {});
}

void* CuMemoryAllocator::MallocPitch(std::size_t row_bytes, std::size_t rows,
                                     std::size_t* pitch, StreamRef stream) {
  if (stream.form() == StreamRef::Form::kNone) {
    return MallocPitch(row_bytes, rows, pitch);
  }
  if (const StreamState* state = BoundStream(*engine_, stream)) {
    if (void* pointer = TryMallocPitch(*state->pool, *state->lane, row_bytes,
                                       rows, pitch)) {
      return pointer;
    }
  }
  return SlowMallocPitch(*engine_, row_bytes, rows, pitch, stream);
}

void* CuMemoryAllocator::Allocate(const Request& request, std::size_t* pitch) {
  const bool plain = request.kind == MemoryKind::kDevice &&
                     request.device == -1 &&
                     (request.alignment & (request.alignment - 1)) == 0 &&
                     request.alignment <= kMinAlignment;
  if (!plain) return engine_->Allocate(request, pitch);
  std::size_t unused = 0;
  return MallocPitch(request.bytes, request.rows,
                     pitch != nullptr ? pitch : &unused, request.stream);
}

void CuMemoryAllocator::Free(void* pointer) {
  if (!TryFree(*engine_, pointer)) [[unlikely]] {
    engine_->Free(pointer, {});
  }
}

void CuMemoryAllocator::Free(void* pointer, StreamRef stream) {
  if (!TryFree(*engine_, pointer, stream)) engine_->Free(pointer, stream);
}

bool CuMemoryAllocator::FreeNoThrow(void* pointer) noexcept {
  return TryFree(*engine_, pointer) || SlowFreeNoThrow(*engine_, pointer, {});
}

bool CuMemoryAllocator::FreeNoThrow(void* pointer, StreamRef stream) noexcept {
  return TryFree(*engine_, pointer, stream) ||
         SlowFreeNoThrow(*engine_, pointer, stream);
}

void CuMemoryAllocator::SetOptions(const CuAllocatorOptions& options) {
  engine_->CheckUnused();
  auto next = std::make_unique<Engine>(
      this == default_allocator ? FollowingTheDevice(options) : options);
  next->Inherit(*engine_);
  engine_.swap(next);
  Engine::Retire(std::move(next));
}

CuMemoryAllocator& DefaultAllocator() {
  CuMemoryAllocator* allocator =
      default_allocator.load(std::memory_order_acquire);
  return allocator != nullptr ? *allocator : MakeDefaultAllocator();
}

void* Malloc(std::size_t bytes) { return DefaultAllocator().Malloc(bytes); }

void* Malloc(std::size_t bytes, StreamRef stream) {
  return DefaultAllocator().Malloc(bytes, stream);
}

void* MallocPitch(std::size_t row_bytes, std::size_t rows, std::size_t* pitch) {
  return DefaultAllocator().MallocPitch(row_bytes, rows, pitch);
}

void* MallocPitch(std::size_t row_bytes, std::size_t rows, std::size_t* pitch,
                  StreamRef stream) {
  return DefaultAllocator().MallocPitch(row_bytes, rows, pitch, stream);
}

void Free(void* pointer) {
  if (pointer != nullptr) DefaultAllocator().Free(pointer);
}

void Free(void* pointer, StreamRef stream) {
  if (pointer != nullptr) DefaultAllocator().Free(pointer, stream);
}

bool FreeNoThrow(void* pointer, StreamRef stream) noexcept {
  try {
    return pointer == nullptr ||
           DefaultAllocator().FreeNoThrow(pointer, stream);
  } catch (const std::exception& error) {  // From a bad environment.
    detail::Warn(error.what());
    return false;
  }
}

}  // namespace cucache
