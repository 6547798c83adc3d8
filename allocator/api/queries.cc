// What an allocator can tell about itself. In a forked child, where the pools'
// locks may be held for ever, it has nothing to tell.
#include <algorithm>
#include <iostream>

#include "api/state.h"
#include "base/tags.h"
#include "order/capture_gate.h"
#include "report/program.h"

namespace cucache {
namespace detail {
namespace {

BlockInfo::State StateOf(const Block& block) {
  using State = BlockInfo::State;
  if (block.live()) return State::kLive;
  if (block.state == Block::kCached) return State::kCached;
  return block.state == Block::kFree ? State::kFree : State::kPending;
}

}  // namespace

std::vector<CuAllocatorStats> AllocatorState::AllStats() const {
  std::vector<CuAllocatorStats> all;
  if (forked) return all;
  captures.Collect();
  pools.ForEach([&](Pool& pool) { all.push_back(pool.Stats()); });
  return all;
}

std::vector<BlockInfo> AllocatorState::Blocks(bool live_only) const {
  std::vector<BlockInfo> all;
  if (forked) return all;
  captures.Collect();
  pools.ForEach([&](Pool& pool) {
    for (const Block& block : pool.heap().With(ListBlocks, live_only)) {
      all.push_back({PointerTo(block.address),
                     block.live() ? block.used : block.size, pool.device(),
                     pool.kind(), StateOf(block),
                     block.live() && block.tag != 0 ? TagName(block.tag) : "",
                     block.size, block.zone == kViewZone});
    }
  });
  return all;
}

std::size_t AllocatorState::Available(int device, MemoryKind kind,
                                      std::size_t size) {
  CatchUp();
  Pool& pool = pools.Of(device, kind);
  std::size_t others = 0;
  for (const auto& rival : RivalsOf(*this, pool)) {
    if (!CaptureGate::IsShut(rival->held_up())) others += rival->Releasable();
  }
  return pool.Available(size, others, !scopes.OfThisThread(device).empty());
}

Usage AllocatorState::GetUsage() {
  Usage usage{options.backend, AllStats(), Blocks(true)};
  if (!usage.pools.empty()) usage.backend = devices.driver()->backend();
  if (Program::intercepted()) usage.unseen = UnseenAmong(LoadedFiles());
  return usage;
}

}  // namespace detail

using detail::Pool;

CuAllocatorStats CuMemoryAllocator::GetStats(int device,
                                             MemoryKind kind) const {
  CuAllocatorStats stats;
  stats.device = std::max(device, 0);
  stats.kind = kind;
  stats.source = options().source;
  stats.memory_factor = options().memory_factor;
  const std::size_t limit = detail::BudgetFor(options(), kind, 0).limit();
  stats.limit = limit != detail::kUnlimited ? limit : 0;
  if (state_->forked) return stats;
  state_->captures.Collect();
  // A limit that is a share has no size until the device is known.
  const bool share = options().limit_share != 0 && kind == MemoryKind::kDevice;
  if (!share && !state_->devices.started()) return stats;
  stats.device = state_->devices.Choose(device);
  if (share) return state_->pools.Of(stats.device, kind).Stats();
  Pool* pool = state_->pools.Find([&](const Pool& each) {
    return each.device() == stats.device && each.kind() == kind;
  });
  return pool != nullptr ? pool->Stats() : stats;
}

std::vector<CuAllocatorStats> CuMemoryAllocator::GetAllStats() const {
  return state_->AllStats();
}

std::vector<BlockInfo> CuMemoryAllocator::LiveBlocks() const {
  return state_->Blocks(true);
}

std::vector<BlockInfo> CuMemoryAllocator::Blocks() const {
  return state_->Blocks(false);
}

std::optional<BlockInfo> CuMemoryAllocator::FindBlock(
    const void* pointer) const {
  if (state_->forked) return std::nullopt;
  detail::LiveBlock block;
  const Pool* pool = state_->pools.Find(
      [&](Pool& each) { return each.heap().Inspect(pointer, &block); });
  if (pool == nullptr) return std::nullopt;
  return BlockInfo{const_cast<void*>(pointer),
                   block.used,
                   pool->device(),
                   pool->kind(),
                   BlockInfo::State::kLive,
                   detail::TagName(block.tag),
                   block.size,
                   block.stitched};
}

bool CuMemoryAllocator::Owns(const void* pointer) const {
  const auto has_it = [&](Pool& pool) {
    return pool.heap().With(detail::RegionOf, pointer) != nullptr;
  };
  return !state_->forked && state_->pools.Find(has_it) != nullptr;
}

bool CuMemoryAllocator::CanAllocate(std::size_t bytes, int device,
                                    MemoryKind kind) {
  state_->CheckNotForked();
  detail::CheckKind(kind);
  device = state_->devices.Choose(device);
  if (bytes == 0 || bytes >= detail::kMaxRequest) return bytes == 0;
  const std::size_t size =
      detail::RoundUp(bytes + options().guard_bytes, kMinAlignment);
  return size <= state_->Available(device, kind, size);
}

void CuMemoryAllocator::PrintMemoryUsage() const {
  PrintMemoryUsage(std::cerr);
}

void CuMemoryAllocator::PrintMemoryUsage(std::ostream& out,
                                         ReportFormat format) const {
  const detail::Usage usage = state_->GetUsage();
  out << (format == ReportFormat::kJson ? FormatJson(usage)
                                        : FormatText(usage));
}

void CuMemoryAllocator::SelfCheck() const {
  state_->CheckNotForked();
  state_->pools.ForEach([](Pool& pool) { pool.SelfCheck(); });
}

const CuAllocatorOptions& CuMemoryAllocator::options() const {
  return state_->options;
}

const std::shared_ptr<Driver>& CuMemoryAllocator::driver() const {
  state_->CheckNotForked();
  return state_->devices.driver();
}

int CuMemoryAllocator::DeviceOf(StreamRef stream) {
  state_->CheckNotForked();
  // Each new matrix asks, so this is as quick as its Malloc where it can be.
  if (stream == StreamRef::ThreadDefault()) {
    using detail::Shortcuts;
    if (const detail::Pool* pool =
            state_->shortcuts.For<Shortcuts::Call::kMalloc>(stream).pool)
      return pool->device();
  }
  return state_->streams.Resolve(stream, -1, false).device;
}

std::size_t CuMemoryAllocator::PitchAlignment(int device) {
  state_->CheckNotForked();
  return state_->pools.Of(state_->devices.Choose(device), MemoryKind::kDevice)
      .PitchAlignment();
}

}  // namespace cucache
