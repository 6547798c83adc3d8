// The paths of Malloc, MallocPitch and Free that a thread or a Stream takes
// once it is bound to a lane. The hit is inlined into the public function and
// calls nothing. A call that finds the lock taken, or must first ask for the
// current device, is tried again. What the lane cannot serve goes to the
// engine.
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
  if (bytes == 0 || bytes >= kMaxRequest) [[unlikely]] {
    return {};
  }
  const std::size_t size = RoundUp(bytes, kMinAlignment);
  if (size == 0) __builtin_unreachable();
  return {size, kMinAlignment, bytes};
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

// ---- What is left: recorded calls, raw streams and the engine. ----

// For device memory at the usual alignment.
void* AllocateUnbound(Engine& engine, const Request& request,
                      std::size_t* pitch);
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

// ---- The first tries. ----

[[gnu::noinline, gnu::flatten]] inline void* MissMalloc(Engine& engine,
                                                        std::size_t bytes,
                                                        StreamRef stream,
                                                        Binding binding) {
  void* pointer =
      binding.pool->Miss(*binding.lane, RoundUp(bytes, kMinAlignment),
                         kMinAlignment, thread_state.tag);
  return pointer != nullptr ? pointer
                            : AllocateRows(engine, bytes, 1, nullptr, stream);
}

[[gnu::always_inline]] inline void* FastMalloc(Engine& engine,
                                               std::size_t bytes,
                                               StreamRef stream) {
  const Shape shape = ShapeOf(bytes);
  Binding binding;
  if (shape.size == 0 ||
      !FindBinding(engine, stream, thread_state.malloc_key, &binding) ||
      !binding.pool->TryLock()) [[unlikely]] {
    return RetryMalloc(engine, bytes, stream);
  }
  void* pointer = binding.pool->Hit(*binding.lane, shape.size, shape.alignment,
                                    thread_state.tag);
  return pointer != nullptr ? pointer
                            : MissMalloc(engine, bytes, stream, binding);
}

// Pitched requests miss more often, so here the miss is inlined too.
[[gnu::always_inline]] inline void* FastMallocPitch(Engine& engine,
                                                    std::size_t row_bytes,
                                                    std::size_t rows,
                                                    std::size_t* pitch,
                                                    StreamRef stream) {
  if (Binding binding;
      pitch != nullptr && FindBinding(engine, stream, thread_state.malloc_key,
                                      &binding)) [[likely]] {
    auto& [pool, lane] = binding;
    const Shape shape = ShapeOf(*pool, row_bytes, rows);
    if (shape.size != 0 && pool->TryLock()) [[likely]] {
      const std::uint32_t tag = thread_state.tag;
      void* pointer = pool->Hit(*lane, shape.size, shape.alignment, tag);
      if (pointer == nullptr) {
        pointer = pool->Miss(*lane, shape.size, shape.alignment, tag);
      }
      if (pointer == nullptr) [[unlikely]] {
        return AllocateRows(engine, row_bytes, rows, pitch, stream);
      }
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
