#include "ledger.h"

#include <algorithm>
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
void Count(DeviceStats& stats, const Block& block) {
  for (const std::size_t pool :
       {kAll, IsSmall(block.bytes) ? kSmallPool : kLargePool}) {
    (stats.allocation[pool].*kChange)(1);
    (stats.allocated_bytes[pool].*kChange)(block.bytes);
    (stats.requested_bytes[pool].*kChange)(block.requested);
  }
}

// cucache has one arena for all sizes, which is reported as the large pool.
void SetReserved(StatArray& reserved, std::int64_t now, std::int64_t peak) {
  Stat& all = reserved[kAll];
  for (const std::int64_t level : {peak > all.peak ? peak : now, now}) {
    if (level > all.current) all.increase(level - all.current);
    if (level < all.current) all.decrease(all.current - level);
  }
  reserved[kLargePool] = all;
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
  for (auto& pool : account.pool_bytes) apply(pool.second);
}

// Earlier releases of PyTorch have no such figure.
void ReportPools(const auto& pool_bytes, auto& stats) {
  if constexpr (requires { stats.reserved_bytes_by_private_pools; }) {
    stats.reserved_bytes_by_private_pools.insert(pool_bytes.begin(),
                                                 pool_bytes.end());
  }
}

}  // namespace

void Ledger::Add(void* pointer, Block block) {
  const std::lock_guard lock(mutex_);
  Count<&Stat::increase>(accounts_[block.stream->device].stats, block);
  blocks_.emplace(pointer, std::move(block));
}

Block Ledger::Remove(void* pointer) {
  const std::lock_guard lock(mutex_);
  const auto found = blocks_.find(pointer);
  TORCH_CHECK(found != blocks_.end(), "invalid device pointer: ", pointer);
  Block block = std::move(found->second);
  blocks_.erase(found);
  Count<&Stat::decrease>(accounts_[block.stream->device].stats, block);
  return block;
}

Block Ledger::Find(void* pointer) const {
  std::optional<Block> block = TryFind(pointer);
  TORCH_CHECK(block, "invalid device pointer: ", pointer);
  return *std::move(block);
}

std::optional<Block> Ledger::TryFind(void* pointer) const {
  const std::lock_guard lock(mutex_);
  const auto found = blocks_.find(pointer);
  if (found == blocks_.end()) return std::nullopt;
  return found->second;
}

Ledger::Blocks Ledger::Copy() const {
  const std::lock_guard lock(mutex_);
  return blocks_;
}

void Ledger::CountOutOfMemory(c10::DeviceIndex device) {
  const std::lock_guard lock(mutex_);
  ++accounts_[device].stats.num_ooms;
}

void Ledger::CountRetry(c10::DeviceIndex device) {
  const std::lock_guard lock(mutex_);
  ++accounts_[device].stats.num_alloc_retries;
}

void Ledger::CountSegment(c10::DeviceIndex device, c10::MempoolId_t pool,
                          std::int64_t change, bool foreign) {
  const std::lock_guard lock(mutex_);
  Account& account = Refresh(device);
  StatArray& reserved = account.pool_bytes[pool];
  SetReserved(reserved, reserved[kAll].current + change, 0);
  if (foreign) account.foreign_bytes += change;
  Refresh(device);
}

DeviceStats Ledger::Stats(c10::DeviceIndex device) {
  const std::lock_guard lock(mutex_);
  const Account& account = Refresh(device);
  DeviceStats stats = account.stats;
  ReportPools(account.pool_bytes, stats);
  stats.active = stats.allocation;
  stats.active_bytes = stats.allocated_bytes;
  stats.max_split_size = -1;  // There is none.
  return stats;
}

void Ledger::ResetPeaks(c10::DeviceIndex device) {
  const std::lock_guard lock(mutex_);
  Refresh(device);
  ResetPeakStats(device);
  ForEachStat(Refresh(device), &Stat::reset_peak);
}

void Ledger::ResetTotals(c10::DeviceIndex device) {
  const std::lock_guard lock(mutex_);
  Account& account = Refresh(device);
  ForEachStat(account, &Stat::reset_accumulated);
  DeviceStats& stats = account.stats;
  stats.num_ooms = stats.num_alloc_retries = stats.num_sync_all_streams = 0;
  stats.num_device_alloc = stats.num_device_free = 0;
}

Ledger::Account& Ledger::Refresh(c10::DeviceIndex device) {
  Account& account = accounts_.at(device);
  const CuAllocatorStats before = std::exchange(account.seen, GetStats(device));
  const CuAllocatorStats& now = account.seen;
  // A peak of cucache's that is not new was counted when it was.
  const std::size_t peak =
      now.peak_held_bytes > before.peak_held_bytes ? now.peak_held_bytes : 0;

  DeviceStats& stats = account.stats;
  SetReserved(stats.reserved_bytes, now.held_bytes + account.foreign_bytes,
              peak + account.foreign_bytes);
  const std::uint64_t releases = now.releases - before.releases;
  stats.num_device_free += releases;
  stats.num_device_alloc += now.driver_calls - before.driver_calls - releases;
  stats.num_sync_all_streams += now.waits - before.waits;
  return account;
}

}  // namespace cucache::pytorch
