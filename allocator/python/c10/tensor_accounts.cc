#include "tensor_accounts.h"

#include <utility>

namespace cucache::pytorch {
namespace {

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;
using c10::CachingAllocator::StatType;

constexpr auto kAll = static_cast<std::size_t>(StatType::AGGREGATE);
constexpr auto kSmallPool = static_cast<std::size_t>(StatType::SMALL_POOL);
constexpr auto kLargePool = static_cast<std::size_t>(StatType::LARGE_POOL);

template <void (Stat::*kChange)(std::size_t)>
void Count(DeviceStats& stats, const TensorBlock& block) {
  for (const std::size_t pool :
       {kAll, IsSmall(block.bytes) ? kSmallPool : kLargePool}) {
    (stats.allocation[pool].*kChange)(1);
    (stats.allocated_bytes[pool].*kChange)(block.bytes);
    (stats.requested_bytes[pool].*kChange)(block.requested);
  }
}

void ForEachStat(auto& account, void (Stat::*action)()) {
  DeviceStats& stats = account.stats;
  const auto apply = [&](StatArray& array) {
    for (Stat& stat : array) (stat.*action)();
  };
  apply(stats.allocation);
  apply(stats.allocated_bytes);
  apply(stats.requested_bytes);
  apply(stats.reserved_bytes);
  apply(stats.segment);
  for (auto& pool : account.pool_bytes) apply(pool.second);
}

// PyTorch has had this figure since 2.13.
void ReportPools(const auto& pool_bytes, auto& stats) {
  if constexpr (requires { stats.reserved_bytes_by_private_pools; }) {
    stats.reserved_bytes_by_private_pools.insert(pool_bytes.begin(),
                                                 pool_bytes.end());
  }
}

}  // namespace

void TensorAccounts::Add(void* pointer, TensorBlock block) {
  const std::lock_guard lock(mutex_);
  Count<&Stat::increase>(devices_[block.stream->device].stats, block);
  blocks_.emplace(pointer, std::move(block));
}

std::optional<TensorBlock> TensorAccounts::Remove(void* pointer) {
  const std::lock_guard lock(mutex_);
  const auto found = blocks_.find(pointer);
  if (found == blocks_.end()) return std::nullopt;
  std::optional<TensorBlock> block = std::move(found->second);
  blocks_.erase(found);
  Count<&Stat::decrease>(devices_[block->stream->device].stats, *block);
  return block;
}

std::optional<TensorBlock> TensorAccounts::Find(const void* pointer) const {
  const std::lock_guard lock(mutex_);
  const auto found = blocks_.find(const_cast<void*>(pointer));
  if (found == blocks_.end()) return std::nullopt;
  return found->second;
}

TensorAccounts::Blocks TensorAccounts::Copy() const {
  const std::lock_guard lock(mutex_);
  return blocks_;
}

void TensorAccounts::CountOutOfMemory(DeviceIndex device) {
  const std::lock_guard lock(mutex_);
  ++devices_[device].stats.num_ooms;
}

void TensorAccounts::CountRetry(DeviceIndex device) {
  const std::lock_guard lock(mutex_);
  ++devices_[device].stats.num_alloc_retries;
}

void TensorAccounts::CountReserved(DeviceIndex device, MempoolId_t pool,
                                   std::size_t bytes, bool taken, bool whole) {
  // cucache's segments serve all sizes, and are reported as the large pool's.
  const auto change = [&](StatArray& stat, std::size_t amount) {
    for (const std::size_t part : {kAll, kLargePool}) {
      taken ? stat[part].increase(amount) : stat[part].decrease(amount);
    }
  };
  const std::lock_guard lock(mutex_);
  DeviceAccount& account = devices_[device];
  change(account.stats.reserved_bytes, bytes);
  if (whole) change(account.stats.segment, 1);
  if (pool != MempoolId_t()) change(account.pool_bytes[pool], bytes);
  ++(taken ? account.stats.num_device_alloc : account.stats.num_device_free);
}

DeviceStats TensorAccounts::Stats(DeviceIndex device) {
  const CuAllocatorStats now = GetStats(device);
  const std::lock_guard lock(mutex_);
  const DeviceAccount& account = devices_[device];
  // New options start cucache's totals afresh.
  const auto since_reset = [&](std::uint64_t CuAllocatorStats::*total) {
    const std::uint64_t before = account.at_reset.*total;
    return static_cast<std::int64_t>(now.*total - std::min(before, now.*total));
  };
  DeviceStats stats = account.stats;
  ReportPools(account.pool_bytes, stats);
  stats.active = stats.allocation;
  stats.active_bytes = stats.allocated_bytes;
  stats.max_split_size = -1;  // There is none.
  stats.num_alloc_retries += since_reset(&CuAllocatorStats::retries);
  stats.num_sync_all_streams = since_reset(&CuAllocatorStats::waits);
  return stats;
}

void TensorAccounts::ResetPeaks(DeviceIndex device) {
  ResetPeakStats(device);
  const std::lock_guard lock(mutex_);
  ForEachStat(devices_[device], &Stat::reset_peak);
}

void TensorAccounts::ResetTotals(DeviceIndex device) {
  CuAllocatorStats now = GetStats(device);
  const std::lock_guard lock(mutex_);
  DeviceAccount& account = devices_[device];
  account.at_reset = std::move(now);
  ForEachStat(account, &Stat::reset_accumulated);
  DeviceStats& stats = account.stats;
  stats.num_ooms = stats.num_alloc_retries = 0;
  stats.num_device_alloc = stats.num_device_free = 0;
}

}  // namespace cucache::pytorch
