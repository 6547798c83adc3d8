// The paths of Malloc, MallocPitch and Free that a thread or a Stream takes
// once it is bound to a lane. Each has two steps: a hit, which is inlined into
// the public function and calls nothing, and a second try that may wait for the
// lock or turn to the arena. What neither serves goes to the engine.
#pragma once

#include <algorithm>

#include "api/engine.h"

namespace cucache::detail {

struct Binding {
  Pool* pool = nullptr;
  Lane* lane = nullptr;
};

// `thread_key` is the thread's key for this kind of call, and `mode` is 0 or
// Engine::kRecording.
[[gnu::always_inline]] inline bool FindBinding(const Engine& engine,
                                               StreamRef stream,
                                               std::uint64_t thread_key,
                                               Binding* binding,
                                               std::uint64_t mode = 0) {
  if (stream.form() == StreamRef::Form::kNone) {
    *binding = {thread_state.pool, thread_state.lane};
    return engine.Bound(thread_key - mode);
  }
  const StreamState* state = stream.state();
  if (state == nullptr ||
      !engine.Bound(state->key.load(std::memory_order_acquire) - mode)) {
    return false;
  }
  *binding = {state->pool, state->lane};
  return true;
}

// A request's block. `size` is 0 if it is for the engine to look at.
struct Shape {
  std::size_t size;
  std::size_t alignment;
  std::size_t pitch;
};

[[gnu::always_inline]] inline Shape ShapeOf(std::size_t bytes) {
  const bool usual = bytes / kMaxRequest == 0;
  return {usual ? RoundUp(bytes, kMinAlignment) : 0, kMinAlignment, bytes};
}

[[gnu::always_inline]] inline Shape ShapeOf(const Pool& pool,
                                            std::size_t row_bytes,
                                            std::size_t rows) {
  if (rows == 1) return ShapeOf(row_bytes);
  const std::size_t unit = pool.pitch_alignment.load(std::memory_order_relaxed);
  // This is 0 if the device is not yet probed, or if the rounding wraps.
  const std::size_t pitch = RoundUp(row_bytes, unit);
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(pitch, rows, &bytes)) return {};
  return {ShapeOf(bytes).size, std::max(unit, kMinAlignment), pitch};
}

// ---- What is left: recorded calls, and the engine. ----

void* AllocateRows(Engine& engine, std::size_t row_bytes, std::size_t rows,
                   std::size_t* pitch, StreamRef stream);
void FreeUnbound(Engine& engine, void* pointer, StreamRef stream);

// ---- The second tries. ----

[[gnu::always_inline]] inline bool FindMallocBinding(Engine& engine,
                                                     StreamRef stream,
                                                     Binding* binding) {
  return FindBinding(engine, stream, thread_state.malloc_key, binding) ||
         (stream.form() == StreamRef::Form::kNone &&
          engine.BoundToCurrentDevice());
}

[[gnu::always_inline]] inline void* Lend(Binding binding, Shape shape) {
  if (shape.size == 0) return nullptr;
  return binding.pool->Malloc(*binding.lane, shape.size, shape.alignment,
                              thread_state.tag);
}

[[gnu::noinline]] inline void* RetryMalloc(Engine& engine, std::size_t bytes,
                                           StreamRef stream) {
  if (Binding binding; FindMallocBinding(engine, stream, &binding)) {
    if (void* pointer = Lend(binding, ShapeOf(bytes))) return pointer;
  }
  return AllocateRows(engine, bytes, 1, nullptr, stream);
}

[[gnu::noinline]] inline void* RetryMallocPitch(Engine& engine,
                                                std::size_t row_bytes,
                                                std::size_t rows,
                                                std::size_t* pitch,
                                                StreamRef stream) {
  if (pitch == nullptr) throw InvalidArgument("MallocPitch's `pitch` is null");
  if (Binding binding; FindMallocBinding(engine, stream, &binding)) {
    const Shape shape = ShapeOf(*binding.pool, row_bytes, rows);
    if (void* pointer = Lend(binding, shape)) {
      *pitch = shape.pitch;
      return pointer;
    }
  }
  return AllocateRows(engine, row_bytes, rows, pitch, stream);
}

[[gnu::noinline]] inline void RetryFree(Engine& engine, void* pointer,
                                        StreamRef stream) {
  Binding binding;
  if (!FindBinding(engine, stream, thread_state.free_key, &binding) ||
      !binding.pool->Free(*binding.lane, pointer, true)) {
    FreeUnbound(engine, pointer, stream);
  }
}

// ---- The hits. ----

// No cached block has size 0, so an unusual request needs no test here.
[[gnu::always_inline]] inline void* TryHit(Binding binding, Shape shape) {
  return binding.pool->TryHit(*binding.lane, shape.size, shape.alignment,
                              thread_state.tag);
}

[[gnu::always_inline]] inline void* FastMalloc(Engine& engine,
                                               std::size_t bytes,
                                               StreamRef stream) {
  if (Binding binding; FindBinding(engine, stream, thread_state.malloc_key,
                                   &binding)) [[likely]] {
    if (void* pointer = TryHit(binding, ShapeOf(bytes))) [[likely]] {
      return pointer;
    }
  }
  return RetryMalloc(engine, bytes, stream);
}

[[gnu::always_inline]] inline void* FastMallocPitch(Engine& engine,
                                                    std::size_t row_bytes,
                                                    std::size_t rows,
                                                    std::size_t* pitch,
                                                    StreamRef stream) {
  if (Binding binding;
      pitch != nullptr && FindBinding(engine, stream, thread_state.malloc_key,
                                      &binding)) [[likely]] {
    const Shape shape = ShapeOf(*binding.pool, row_bytes, rows);
    if (void* pointer = TryHit(binding, shape)) [[likely]] {
      *pitch = shape.pitch;
      return pointer;
    }
  }
  return RetryMallocPitch(engine, row_bytes, rows, pitch, stream);
}

// If false, RetryFree comes next.
[[gnu::always_inline]] inline bool TryFree(Engine& engine, void* pointer,
                                           StreamRef stream) {
  Binding binding;
  return FindBinding(engine, stream, thread_state.free_key, &binding) &&
         binding.pool->Free(*binding.lane, pointer, false);
}

}  // namespace cucache::detail
