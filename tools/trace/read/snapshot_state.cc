#include "trace/read/snapshot_state.h"

#include <algorithm>
#include <iterator>

namespace cucache::trace {
namespace {

std::uint64_t EndOf(const Extent& extent) {
  constexpr std::uint64_t kLargest = std::uint64_t{1} << 44;
  return extent.address + std::min({extent.bytes, kLargest, ~extent.address});
}

}  // namespace

const Extent* Segments::Around(std::uint64_t address) const {
  const auto next = by_address_.upper_bound(address);
  if (next == by_address_.begin()) return nullptr;
  const Extent& segment = std::prev(next)->second;
  return address < EndOf(segment) ? &segment : nullptr;
}

Segments::Cut Segments::Remove(const Extent& range) {
  Cut cut;
  const Extent* first = Around(range.address);
  auto at =
      by_address_.lower_bound((first != nullptr ? *first : range).address);
  while (at != by_address_.end() && at->first < EndOf(range)) {
    const Extent& segment = cut.gone.emplace_back(at->second);
    const auto leave = [&](std::uint64_t start, std::uint64_t end) {
      if (start >= end) return;
      cut.left.emplace_back(segment).address = start;
      cut.left.back().bytes = end - start;
    };
    leave(segment.address, range.address);
    leave(EndOf(range), EndOf(segment));
    at = by_address_.erase(at);
  }
  for (const Extent& part : cut.left) Add(part);
  return cut;
}

void SnapshotState::AddSegment(const Extent& segment) {
  reserved_ += segment.bytes;
  if (segment.in_private_pool) live_ += segment.bytes;
  if (segment.address != 0) segments_.Add(segment);
}

void SnapshotState::AddBlock(const Extent& block) {
  if (block.in_private_pool) return;
  live_ += block.bytes;
  if (block.address != 0) blocks_[block.address] = block;
}

void SnapshotState::Undo(HistoryEntry& entry) {
  using enum HistoryEntry::Action;
  Extent& extent = entry.extent;
  if (entry.action != kUnreserve) {
    const Extent* segment = segments_.Around(extent.address);
    extent.in_private_pool = segment != nullptr && segment->in_private_pool;
  }
  Extent before = extent;
  before.frames = {};  // The event's are those of the free.
  if (entry.action == kAlloc && !extent.in_private_pool) {
    live_ -= extent.bytes;
    blocks_.erase(extent.address);
  } else if (entry.action == kFree) {
    AddBlock(before);
  } else if (entry.action == kReserve) {
    reserved_ -= extent.bytes;
    if (extent.in_private_pool) live_ -= extent.bytes;
    segments_.Remove(extent);
  } else if (entry.action == kUnreserve) {
    AddSegment(before);
  }
}

void SnapshotState::Explain(const Extent& allocation) {
  const auto block = blocks_.find(allocation.address);
  if (block != blocks_.end() &&
      block->second.frames.type != Pickle::Value::kList) {
    block->second.frames = allocation.frames;
  }
}

bool SnapshotState::IsLive(std::uint64_t address) const {
  const Extent* segment = segments_.Around(address);
  return blocks_.contains(address) ||
         (segment != nullptr && segment->in_private_pool);
}

std::vector<Extent> SnapshotState::Live() const {
  std::vector<Extent> live;
  live.reserve(blocks_.size());
  for (const auto& [address, block] : blocks_) live.push_back(block);
  for (const auto& [address, segment] : segments_.all()) {
    if (segment.in_private_pool) live.push_back(segment);
  }
  return live;
}

std::vector<Span> SnapshotState::Layout(
    const std::function<std::uint32_t(const Extent&)>& site) const {
  constexpr std::uint64_t kRounding = 512;
  std::vector<Span> spans;
  std::uint64_t at = 0;
  const auto add = [&](std::uint64_t end, const Extent* live) {
    if (end <= at) return;
    spans.push_back(live != nullptr
                        ? Span{at, end - at, Span::State::kLive, site(*live)}
                        : Span{at, end - at, Span::State::kFree});
    at = end;
  };
  for (const auto& [start, segment] : segments_.all()) {
    const std::uint64_t end = EndOf(segment);
    const std::size_t first = spans.size();
    at = std::max(at, start);
    if (segment.in_private_pool) add(end, &segment);
    for (auto block = blocks_.lower_bound(at);
         block != blocks_.end() && block->first < end; ++block) {
      add(block->first, nullptr);
      const std::uint64_t bytes =
          (block->second.bytes + kRounding - 1) / kRounding * kRounding;
      add(at + std::min(bytes, end - at), &block->second);
    }
    add(end, nullptr);
    if (first < spans.size()) spans[first].starts_segment = true;
  }
  return spans;
}

}  // namespace cucache::trace
