#include "cucache/cub.h"

#include <algorithm>
#include <utility>

#include "adapters/error_codes.h"
#include "api/state.h"
#include "base/fork.h"
#include "cucache/drop_in.h"
#include "order/this_thread.h"

namespace cucache {
namespace {

// CUB records an event at each free. On the legacy stream that makes later work
// on every blocking stream follow their earlier work, so its users need not
// name such streams. Returns the order in which a block of `device` is then
// freed.
StreamRef OrderBlockingStreams(int device) {
  if (GetFreeMode() == FreeMode::kAsync) return LegacyStream();
  detail::AllocatorState& state =
      detail::AllocatorState::Of(DefaultAllocator());
  if (state.forked) return LegacyStream();
  detail::Timeline& legacy = *state.devices.Timelines(device).defaults;
  try {
    if (legacy.MarkLate(legacy.now()) == Status::kSuccess)
      return LegacyStream();
  } catch (const std::bad_alloc&) {  // The block must be freed all the same.
  }
  return StreamRef::Deferred();
}

// CUB gives a stream its own freed blocks or idle ones. A program may therefore
// use a block on a stream that it never names, which no fence would hold up.
void* AllocateUnfenced(const Request& request) {
  struct Unfenced {
    bool before = std::exchange(detail::this_thread.unfenced, true);
    ~Unfenced() { detail::this_thread.unfenced = before; }
  } const unfenced;
  return Allocate(request);
}

}  // namespace

CachingDeviceAllocator::CachingDeviceAllocator(unsigned bin_growth,
                                               unsigned min_bin,
                                               unsigned max_bin,
                                               std::size_t max_cached_bytes,
                                               bool, bool)
    : bin_growth_(bin_growth),
      min_bin_(min_bin),
      max_bin_(max_bin),
      largest_cached_(LargestCached(max_cached_bytes)) {
  detail::HoldAcrossForks(mutex_);
}

CachingDeviceAllocator::CachingDeviceAllocator(bool, bool)
    : CachingDeviceAllocator(8, 3, 7) {}

CachingDeviceAllocator::~CachingDeviceAllocator() {
  detail::StopHoldingAcrossForks(mutex_);
}

std::size_t CachingDeviceAllocator::LargestCached(
    std::size_t max_cached_bytes) const {
  std::size_t largest = 0;
  std::size_t bytes = 1;
  for (unsigned bin = 0; bin <= max_bin_ && bytes <= max_cached_bytes; ++bin) {
    if (bin >= min_bin_) largest = bytes;
    if (bin_growth_ < 2 || __builtin_mul_overflow(bytes, bin_growth_, &bytes))
      return max_cached_bytes;
  }
  return largest;
}

inline CachingDeviceAllocator::Slot& CachingDeviceAllocator::SlotOf(
    const void* block) {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  return slots_[reinterpret_cast<std::uintptr_t>(block) * kGoldenRatio >> 56];
}

void CachingDeviceAllocator::Remember(void* block, const Taken& taken) {
  Slot& slot = SlotOf(block);
  if (void* none = nullptr; slot.block.compare_exchange_strong(none, block)) {
    slot.taken = taken;
    return;
  }
  const std::lock_guard lock(mutex_);
  spilt_.insert_or_assign(block, taken);
}

CachingDeviceAllocator::Taken CachingDeviceAllocator::Forget(void* block) {
  Slot& slot = SlotOf(block);
  if (slot.block == block) {
    const Taken taken = slot.taken;
    slot.block.store(nullptr, std::memory_order_release);
    return taken;
  }
  const std::lock_guard lock(mutex_);
  const auto entry = spilt_.extract(block);
  return entry ? entry.mapped() : Taken{};
}

cucacheError_t CachingDeviceAllocator::Take(int device, void** pointer,
                                            std::size_t bytes,
                                            StreamHandle stream) {
  return detail::Allocating(pointer, [&] {
    // CUB's algorithms take a null pointer for a query of their storage's size.
    bytes = std::max<std::size_t>(bytes, 1);
    if (device == -1) device = DefaultAllocator().DeviceOf(LegacyStream());
    const bool cached =
        bytes <= largest_cached_ || GetFreeMode() == FreeMode::kAsync;
    const StreamRef order = cached ? stream : DropInOrder();
    void* block =
        AllocateUnfenced({bytes, 1, 0, MemoryKind::kDevice, device, order});
    try {
      if (cached) Remember(block, {stream, device, bytes});
    } catch (const std::bad_alloc&) {
      Free(block, order);
      throw;
    }
    return block;
  });
}

cucacheError_t CachingDeviceAllocator::DeviceFree(void* pointer) {
  return detail::Guarded([&] {
    if (pointer == nullptr) return;
    const Taken taken = Forget(pointer);
    if (taken.stream == nullptr ||
        (taken.bytes > largest_cached_ && GetFreeMode() != FreeMode::kAsync)) {
      return Free(pointer, DropInOrder());
    }
    Free(pointer, taken.stream == LegacyStream()
                      ? OrderBlockingStreams(taken.device)
                      : taken.stream);
  });
}

cucacheError_t CachingDeviceAllocator::SetMaxCachedBytes(std::size_t bytes) {
  largest_cached_ = LargestCached(bytes);
  return detail::Guarded([&] {
    const std::size_t in_use = GetStats().in_use_bytes;
    Trim(in_use + std::min(bytes, SIZE_MAX - in_use));
  });
}

}  // namespace cucache
