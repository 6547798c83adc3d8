#include "api/raw_path.h"

#include "api/fast_path.h"

namespace cucache::detail {
namespace {

const HandleBinding& BindingFor(StreamHandle stream) {
  return IsDefaultStream(stream) ? thread_state.default_handle
                                 : thread_state.created_handle;
}

// Whether a default handle now means this thread's stream on the pool's device,
// with no capture.
bool IsUsualDefault(Devices& devices, const Pool& pool, StreamHandle stream) {
  return devices.Current() == pool.device() &&
         (stream == LegacyStream() ||
          !devices.CaptureOf(pool.device(), nullptr).capturing);
}

// None if the stream is capturing.
KnownId Identify(Devices& devices, const Pool& pool, StreamHandle stream) {
  if (devices.CaptureOf(pool.device(), stream).capturing) return std::nullopt;
  return devices.IdOf(stream);
}

}  // namespace

void* AllocateOnHandle(Engine& engine, const Request& request,
                       std::size_t* pitch) {
  StreamHandle stream = request.stream.handle();
  const auto [key, pool, lane] = BindingFor(stream);
  const bool bound = engine.Bound(key) &&
                     (request.device == -1 || request.device == pool->device());
  const Shape shape =
      bound ? ShapeOf(*pool, request.bytes, request.rows) : Shape{};
  if (shape.size == 0) return engine.Allocate(request, pitch);

  void* pointer = nullptr;
  KnownId id;
  if (!IsDefaultStream(stream)) {
    id = Identify(engine.devices(), *pool, stream);
    if (id)
      pointer =
          pool->MallocOnRaw(*id, shape.size, shape.alignment, thread_state.tag);
  } else if (IsUsualDefault(engine.devices(), *pool, stream)) {
    pointer =
        pool->Malloc(*lane, shape.size, shape.alignment, thread_state.tag);
  }
  if (pointer == nullptr) return engine.Allocate(request, pitch, id);
  if (pitch != nullptr) *pitch = shape.pitch;
  return pointer;
}

void FreeOnHandle(Engine& engine, void* pointer, StreamHandle stream) {
  const auto [key, pool, lane] = BindingFor(stream);
  KnownId id;
  if (pointer != nullptr && engine.Bound(key)) {
    try {
      if (!IsDefaultStream(stream)) {
        id = Identify(engine.devices(), *pool, stream);
        if (id && pool->FreeOnRaw(*id, stream, pointer)) return;
      } else if (IsUsualDefault(engine.devices(), *pool, stream) &&
                 pool->Free(*lane, pointer, true)) {
        return;
      }
    } catch (const DriverError&) {
      // The engine knows what to do with a stream that CUDA will not name.
    }
  }
  engine.Free(pointer, stream, id);
}

}  // namespace cucache::detail
