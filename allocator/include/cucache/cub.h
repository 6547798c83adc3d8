#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <mutex>
#include <unordered_map>

#include "cucache/cucache.h"
#include "cucache/stream.h"

namespace cucache {

// cub::CachingDeviceAllocator's methods on the process-wide allocator, with
// CUB's ordering: a block is freed in the order of the stream that it was
// allocated on, which must still exist. A block above the largest bin, which
// CUB gives to cudaFree, is freed in DropInOrder(). Thread-safe.
class CUCACHE_API CachingDeviceAllocator {
 public:
  static constexpr unsigned INVALID_BIN = ~0U;
  static constexpr std::size_t INVALID_SIZE = ~std::size_t{0};
  static constexpr int INVALID_DEVICE_ORDINAL = -1;

  // Only the largest bin matters, since cucache sizes its own cache.
  CachingDeviceAllocator(unsigned bin_growth, unsigned min_bin = 1,
                         unsigned max_bin = INVALID_BIN,
                         std::size_t max_cached_bytes = INVALID_SIZE,
                         bool skip_cleanup = false, bool debug = false);
  CachingDeviceAllocator(bool skip_cleanup = false, bool debug = false);
  // Leaves the pool, which others share, as it is.
  virtual ~CachingDeviceAllocator();

  cucacheError_t DeviceAllocate(int device, void** pointer, std::size_t bytes,
                                StreamHandle stream = nullptr);
  cucacheError_t DeviceAllocate(void** pointer, std::size_t bytes,
                                StreamHandle stream = nullptr) {
    return DeviceAllocate(INVALID_DEVICE_ORDINAL, pointer, bytes, stream);
  }
  // Takes only what this object allocated.
  cucacheError_t DeviceFree(void* pointer);
  cucacheError_t DeviceFree(int /*device*/, void* pointer) {
    return DeviceFree(pointer);
  }

  // Trims the pool now, towards that much beyond what is in use.
  cucacheError_t SetMaxCachedBytes(std::size_t bytes);
  cucacheError_t FreeAllCached() { return cucacheTrim(0, nullptr); }

 private:
  // Where a live block's order is kept, unless a streamless Free suits it. The
  // first block with each hash takes a slot, which needs no lock.
  struct Slot {
    std::atomic<void*> block{nullptr};
    StreamRef order;                 // Touched only by the owner of `block`.
    std::atomic<unsigned> spilt{0};  // Blocks with this hash in spilt_.
  };

  Slot& SlotOf(const void* block);
  void Remember(void* block, StreamRef order);
  StreamRef Forget(void* block);
  cucacheError_t AllocateInOrder(int device, void** pointer, std::size_t bytes,
                                 StreamHandle stream);
  cucacheError_t FreeInOrder(void* pointer);

  const std::size_t max_bin_bytes_;
  std::array<Slot, 256> slots_;
  std::mutex mutex_;  // Guards spilt_.
  std::unordered_map<void*, StreamRef> spilt_;
};

}  // namespace cucache
