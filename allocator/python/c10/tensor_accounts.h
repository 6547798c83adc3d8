// Every live block, and the figures that PyTorch reports about them.
#pragma once

#include <c10/core/AllocatorConfig.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "cucache/allocator.h"
#include "streams.h"

namespace cucache::pytorch {

using c10::DeviceIndex;
using c10::MempoolId_t;
using c10::CachingDeviceAllocator::DeviceStats;

struct PrivatePool;

// A call stack, or null.
using Stack = std::shared_ptr<c10::GatheredContext>;

// PyTorch rounds every size to this, and aligns every block to it.
inline constexpr std::size_t kAlignment = c10::CachingAllocator::kMinBlockSize;

// A size that would overflow is left to be refused.
inline std::size_t RoundUp(std::size_t bytes, std::size_t unit) {
  return std::max(bytes, (bytes + unit - 1) / unit * unit);
}

inline bool IsSmall(std::size_t bytes) {
  return bytes <= c10::CachingAllocator::kSmallSize;
}

inline std::size_t NumberOf(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

struct TensorBlock {
  std::size_t bytes = 0;
  std::size_t requested = 0;
  KnownStream* stream = nullptr;  // The one that it was allocated on.
  PrivatePool* pool = nullptr;    // Null if it came straight from cucache.
  c10::CaptureId_t capture = 0;   // The one that it was allocated in, if any.
  Stack stack;
};

class TensorAccounts {
 public:
  using Blocks = ska::flat_hash_map<void*, TensorBlock>;

  void Add(void* pointer, TensorBlock block);
  // Both give nothing for a pointer that is not the start of a live block.
  std::optional<TensorBlock> Remove(void* pointer);
  std::optional<TensorBlock> Find(const void* pointer) const;
  Blocks Copy() const;

  void CountOutOfMemory(DeviceIndex device);
  // For a private pool's request. cucache counts its own.
  void CountRetry(DeviceIndex device);
  // Memory that has been `taken` from the driver, or given back. Mapped memory
  // is not `whole`, and counts as no segment, as in PyTorch.
  void CountReserved(DeviceIndex device, MempoolId_t pool, std::size_t bytes,
                     bool taken, bool whole);

  DeviceStats Stats(DeviceIndex device);
  void ResetPeaks(DeviceIndex device);
  void ResetTotals(DeviceIndex device);

 private:
  struct DeviceAccount {
    DeviceStats stats;
    std::map<MempoolId_t, c10::CachingAllocator::StatArray> pool_bytes;
    CuAllocatorStats at_reset;  // cucache's own totals are never reset.
  };

  // cucache takes it under its own locks, so it is never held across a call of
  // cucache.
  mutable std::mutex mutex_;
  Blocks blocks_;
  std::array<DeviceAccount, C10_COMPILE_TIME_MAX_GPUS> devices_;
};

}  // namespace cucache::pytorch
