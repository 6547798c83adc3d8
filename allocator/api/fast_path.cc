#include "api/fast_path.h"

#include "api/raw_path.h"

namespace cucache::detail {

void* AllocateUnbound(Engine& engine, const Request& request,
                      std::size_t* pitch) {
  return request.stream.form() == StreamRef::Form::kRaw
             ? AllocateOnHandle(engine, request, pitch)
             : engine.Allocate(request, pitch);
}

void* AllocateRows(Engine& engine, std::size_t row_bytes, std::size_t rows,
                   std::size_t* pitch, StreamRef stream) {
  if (Binding binding; FindBinding(engine, stream, thread_state.malloc_key,
                                   &binding, Engine::kRecording)) {
    auto& [pool, lane] = binding;
    if (const Shape shape = ShapeOf(*pool, row_bytes, rows); shape.size != 0) {
      Recorder::Entry entry(
          engine.recorder(),
          {Recorder::Op::kAlloc, pool->kind(), pool->device(), thread_state.tag,
           lane->id(), ThisThread().id, row_bytes, rows});
      if (void* pointer = pool->Malloc(*lane, shape.size, shape.alignment,
                                       thread_state.tag, &entry)) {
        if (pitch != nullptr) *pitch = shape.pitch;
        return pointer;
      }
    }
  }
  return AllocateUnbound(
      engine, {row_bytes, rows, 0, MemoryKind::kDevice, -1, stream}, pitch);
}

void FreeUnbound(Engine& engine, void* pointer, StreamRef stream) {
  if (Binding binding; FindBinding(engine, stream, thread_state.free_key,
                                   &binding, Engine::kRecording)) {
    auto& [pool, lane] = binding;
    Recorder::Entry entry(engine.recorder(),
                          {Recorder::Op::kFree, pool->kind(), pool->device(), 0,
                           lane->id(), ThisThread().id});
    if (pool->Free(*lane, pointer, true, &entry)) return;
  }
  if (stream.form() == StreamRef::Form::kRaw) {
    FreeOnHandle(engine, pointer, stream.handle());
  } else {
    engine.Free(pointer, stream);
  }
}

}  // namespace cucache::detail
