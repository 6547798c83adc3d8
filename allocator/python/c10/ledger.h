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

using c10::CachingDeviceAllocator::DeviceStats;

struct PrivatePool;

// PyTorch rounds every size to this, and aligns every block to it.
inline constexpr std::size_t kAlignment = c10::CachingAllocator::kMinBlockSize;

// A size that would overflow is left for cucache to refuse.
inline std::size_t RoundUp(std::size_t bytes, std::size_t unit) {
  return std::max(bytes, (bytes + unit - 1) / unit * unit);
}

inline bool IsSmall(std::size_t bytes) {
  return bytes <= c10::CachingAllocator::kSmallSize;
}

struct Block {
  std::size_t bytes = 0;
  std::size_t requested = 0;
  KnownStream* stream = nullptr;  // The one that it was allocated on.
  PrivatePool* pool = nullptr;    // Null if it came straight from cucache.
  std::shared_ptr<c10::GatheredContext> context;  // With history on, its stack.
};

class Ledger {
 public:
  using Blocks = ska::flat_hash_map<void*, Block>;

  void Add(void* pointer, Block block);
  // Both throw for a pointer that is not the start of a live block.
  Block Remove(void* pointer);
  Block Find(void* pointer) const;
  std::optional<Block> TryFind(void* pointer) const;
  Blocks Copy() const;

  void CountOutOfMemory(c10::DeviceIndex device);
  void CountRetry(c10::DeviceIndex device);
  // Counts a segment that a private pool has taken or given back. A `foreign`
  // one is from the pool's own allocator, so cucache's figures lack it.
  void CountSegment(c10::DeviceIndex device, c10::MempoolId_t pool,
                    std::int64_t change, bool foreign);

  DeviceStats Stats(c10::DeviceIndex device);
  void ResetPeaks(c10::DeviceIndex device);
  void ResetTotals(c10::DeviceIndex device);

 private:
  struct Account {
    DeviceStats stats;
    std::map<c10::MempoolId_t, c10::CachingAllocator::StatArray> pool_bytes;
    std::size_t foreign_bytes = 0;
    CuAllocatorStats seen;  // What cucache said when it was last asked.
  };

  // Brings in what only cucache knows. Needs the lock.
  Account& Refresh(c10::DeviceIndex device);

  mutable std::mutex mutex_;
  Blocks blocks_;
  std::array<Account, C10_COMPILE_TIME_MAX_GPUS> accounts_;
};

}  // namespace cucache::pytorch
