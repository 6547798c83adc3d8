#include "cucache/cub.h"

#include <algorithm>

#include "adapters/error_codes.h"
#include "adapters/order.h"
#include "base/fork.h"

namespace cucache {
namespace {

std::size_t SaturatingPower(std::size_t base, unsigned exponent) {
  std::size_t power = 1;
  for (; exponent > 0; --exponent) {
    if (base < 2 || __builtin_mul_overflow(power, base, &power)) {
      return SIZE_MAX;
    }
  }
  return power;
}

}  // namespace

CachingDeviceAllocator::CachingDeviceAllocator(unsigned bin_growth, unsigned,
                                               unsigned max_bin, std::size_t,
                                               bool, bool)
    : max_bin_bytes_(SaturatingPower(bin_growth, max_bin)) {
  detail::HoldAcrossForks(mutex_);
}

CachingDeviceAllocator::CachingDeviceAllocator(bool, bool)
    : CachingDeviceAllocator(8, 3, 7) {}

CachingDeviceAllocator::~CachingDeviceAllocator() {
  detail::StopHoldingAcrossForks(mutex_);
}

inline CachingDeviceAllocator::Slot& CachingDeviceAllocator::SlotOf(
    const void* block) {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  return slots_[reinterpret_cast<std::uintptr_t>(block) * kGoldenRatio >> 56];
}

void CachingDeviceAllocator::Remember(void* block, StreamRef order) {
  Slot& slot = SlotOf(block);
  if (void* none = nullptr; slot.block.compare_exchange_strong(none, block)) {
    slot.order = order;
    return;
  }
  const std::lock_guard lock(mutex_);
  if (spilt_.insert_or_assign(block, order).second) ++slot.spilt;
}

StreamRef CachingDeviceAllocator::Forget(void* block) {
  Slot& slot = SlotOf(block);
  if (slot.block == block) {
    const StreamRef order = slot.order;
    slot.block.store(nullptr, std::memory_order_release);
    return order;
  }
  const std::lock_guard lock(mutex_);
  const auto entry = spilt_.extract(block);
  if (!entry) return StreamRef::ThreadDefault();
  --slot.spilt;
  return entry.mapped();
}

cucacheError_t CachingDeviceAllocator::DeviceAllocate(int device,
                                                      void** pointer,
                                                      std::size_t bytes,
                                                      StreamHandle stream) {
  if (device != -1 || stream != nullptr || bytes > max_bin_bytes_) {
    return AllocateInOrder(device, pointer, bytes, stream);
  }
  return detail::Allocating(
      pointer, [&] { return Malloc(bytes, StreamRef::ThreadDefault()); });
}

cucacheError_t CachingDeviceAllocator::DeviceFree(void* pointer) {
  const Slot& slot = SlotOf(pointer);
  if (slot.block == pointer || slot.spilt != 0) return FreeInOrder(pointer);
  return detail::Guarded([&] { Free(pointer, StreamRef::ThreadDefault()); });
}

[[gnu::noinline]] cucacheError_t CachingDeviceAllocator::AllocateInOrder(
    int device, void** pointer, std::size_t bytes, StreamHandle stream) {
  return detail::Allocating(pointer, [&] {
    StreamRef order =
        stream != nullptr ? StreamRef(stream) : StreamRef::ThreadDefault();
    if (bytes > max_bin_bytes_ && GetFreeMode() != FreeMode::kAsync) {
      order = DropInOrder();
    }
    void* block = Allocate({bytes, 1, 0, MemoryKind::kDevice, device, order});
    if (block == nullptr || order == StreamRef::ThreadDefault()) return block;
    try {
      Remember(block, order);
    } catch (const std::bad_alloc&) {
      Free(block, order);
      throw;
    }
    return block;
  });
}

[[gnu::noinline]] cucacheError_t CachingDeviceAllocator::FreeInOrder(
    void* pointer) {
  return detail::Guarded([&] {
    if (pointer != nullptr) Free(pointer, Forget(pointer));
  });
}

cucacheError_t CachingDeviceAllocator::SetMaxCachedBytes(std::size_t bytes) {
  return detail::Guarded([&] {
    const std::size_t in_use = GetStats().in_use_bytes;
    Trim(in_use + std::min(bytes, SIZE_MAX - in_use));
  });
}

}  // namespace cucache
