#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <mutex>
#include <unordered_map>

#include "cucache/cucache.h"
#include "cucache/driver.h"

namespace cucache {

// cub::CachingDeviceAllocator's methods on the process-wide allocator, with
// CUB's ordering. A new block is idle, or was last freed on the same stream. It
// is freed in the order of that stream, which must still exist, and a free on
// the legacy stream orders the blocking streams too. A block that CUB would
// never cache is freed as cudaFree's replacements free it. Thread-safe.
class CUCACHE_API CachingDeviceAllocator {
 public:
  static constexpr unsigned INVALID_BIN = ~0U;
  static constexpr std::size_t INVALID_SIZE = ~std::size_t{0};
  static constexpr int INVALID_DEVICE_ORDINAL = -1;

  // These only tell which blocks CUB would cache: cucache sizes its own cache.
  CachingDeviceAllocator(unsigned bin_growth, unsigned min_bin = 1,
                         unsigned max_bin = INVALID_BIN,
                         std::size_t max_cached_bytes = INVALID_SIZE,
                         bool skip_cleanup = false, bool debug = false);
  CachingDeviceAllocator(bool skip_cleanup = false, bool debug = false);
  // Leaves the pool, which others share, as it is.
  virtual ~CachingDeviceAllocator();

  cucacheError_t DeviceAllocate(int device, void** pointer, std::size_t bytes,
                                StreamHandle stream = nullptr) {
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) || \
    defined(__CUDA_API_PER_THREAD_DEFAULT_STREAM)
    StreamHandle null_means = PerThreadStream();
#else
    StreamHandle null_means = LegacyStream();
#endif
    return Take(device, pointer, bytes,
                stream != nullptr ? stream : null_means);
  }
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
  // What DeviceFree needs to know of a live block.
  struct Taken {
    StreamHandle stream = nullptr;  // Null if there is no record of it.
    int device = -1;
    std::size_t bytes = 0;
  };
  // The first live block with each hash takes a slot, which needs no lock.
  struct Slot {
    std::atomic<void*> block{nullptr};
    Taken taken;  // Touched only by the owner of `block`.
  };

  cucacheError_t Take(int device, void** pointer, std::size_t bytes,
                      StreamHandle stream);
  // The largest request whose bin fits in a cache of that size.
  std::size_t LargestCached(std::size_t max_cached_bytes) const;
  Slot& SlotOf(const void* block);
  void Remember(void* block, const Taken& taken);
  Taken Forget(void* block);

  const unsigned bin_growth_;
  const unsigned min_bin_;
  const unsigned max_bin_;
  std::atomic<std::size_t> largest_cached_;
  std::array<Slot, 256> slots_;
  std::mutex mutex_;  // Guards spilt_.
  std::unordered_map<void*, Taken> spilt_;
};

}  // namespace cucache
