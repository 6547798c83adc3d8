#include "adapters/order.h"

#include <algorithm>
#include <string>

#include "api/state.h"
#include "order/peers.h"

namespace cucache {

StreamRef DropInOrder() { return detail::OrderLikeCuda(); }

void NotePeerAccess(int device, int peer) {
  if (device < 0 || peer < 0) {
    throw InvalidArgument("there is no device " +
                          std::to_string(std::min(device, peer)));
  }
  if (device != peer) detail::Peers::Add(device, peer);
}

namespace detail {
namespace {

StreamRef KaldiOrder() {
  return OrderOf(CurrentFreeMode(), StreamRef::ThreadDefault());
}

}  // namespace

void* DropInMalloc(std::size_t bytes) { return MallocLikeCuda(bytes); }

void FreeLikeCuda(void* pointer) {
  if (pointer == nullptr) return;
  CuMemoryAllocator& allocator = DefaultAllocator();
  const StreamRef order = OrderLikeCuda();
  if (order.any_stream()) {
    AllocatorState::Of(allocator).ThrowIfCaptureRefuses("free");
  }
  allocator.Free(pointer, order);
}

void DropInFree(void* pointer) noexcept {
  const FreeMode mode = KnownFreeMode();
  if (pointer != nullptr && mode != kUnreadMode && mode != FreeMode::kAsync) {
    AllocatorState::Of(DefaultAllocator()).WarnIfCaptureRefuses("free");
  }
  FreeNoThrow(pointer, OrderOf(mode, StreamRef::Synchronous()));
}

void* DropInKaldiMalloc(std::size_t bytes) {
  return Malloc(bytes, KaldiOrder());
}

void* DropInKaldiMallocPitch(std::size_t row_bytes, std::size_t rows,
                             std::size_t* pitch) {
  return MallocPitch(row_bytes, rows, pitch, KaldiOrder());
}

void DropInKaldiFree(void* pointer) { Free(pointer, KaldiOrder()); }

}  // namespace detail
}  // namespace cucache
