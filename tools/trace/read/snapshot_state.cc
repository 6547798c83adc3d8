#include "trace/read/snapshot_state.h"

#include <algorithm>
#include <iterator>

namespace cucache::trace {

void SnapshotState::AddSegment(std::uint64_t address, std::uint64_t bytes) {
  reserved_ += bytes;
  if (address != 0) segments_[address] = bytes;
}

void SnapshotState::AddBlock(std::uint64_t address, const Block& block) {
  live_ += block.bytes;
  if (address != 0) blocks_[address] = block;
}

// An expandable segment is mapped in parts, but listed whole.
void SnapshotState::RemoveRange(std::uint64_t address, std::uint64_t bytes) {
  reserved_ -= bytes;
  const auto next = segments_.upper_bound(address);
  if (next == segments_.begin()) return;
  const auto [start, size] = *std::prev(next);
  const std::uint64_t offset = address - start;
  if (offset >= size) return;
  segments_.erase(start);
  if (offset != 0) segments_[start] = offset;
  if (bytes < size - offset) segments_[address + bytes] = size - offset - bytes;
}

void SnapshotState::Undo(std::string_view action, std::uint64_t address,
                         const Block& block) {
  if (action == "alloc") {
    live_ -= block.bytes;
    blocks_.erase(address);
  } else if (action == "free_completed") {
    // The event's frames are those of the free.
    AddBlock(address, {block.bytes, block.stream, {}});
  } else if (action == "segment_alloc" || action == "segment_map") {
    RemoveRange(address, block.bytes);
  } else if (action == "segment_free" || action == "segment_unmap") {
    AddSegment(address, block.bytes);
  }
}

void SnapshotState::Explain(std::uint64_t address, Pickle::Value frames) {
  const auto block = blocks_.find(address);
  if (block != blocks_.end() &&
      block->second.frames.type != Pickle::Value::kList) {
    block->second.frames = frames;
  }
}

std::vector<Span> SnapshotState::Layout(
    const std::function<std::uint32_t(Pickle::Value)>& site) const {
  constexpr std::uint64_t kRounding = 512;
  constexpr std::uint64_t kLargest = std::uint64_t{1} << 44;
  std::vector<Span> spans;
  std::uint64_t at = 0;
  const auto free_until = [&](std::uint64_t end) {
    if (end > at) spans.push_back({at, end - at, Span::State::kFree});
    at = std::max(at, end);
  };
  for (const auto& [start, size] : segments_) {
    const std::uint64_t end = start + std::min({size, kLargest, ~start});
    at = std::max(at, start);
    for (auto block = blocks_.lower_bound(at);
         block != blocks_.end() && block->first < end; ++block) {
      free_until(block->first);
      if (at >= end) break;
      const std::uint64_t bytes = std::min(
          (block->second.bytes + kRounding - 1) / kRounding * kRounding,
          end - at);
      spans.push_back(
          {at, bytes, Span::State::kLive, site(block->second.frames)});
      at += bytes;
    }
    free_until(end);
  }
  return spans;
}

}  // namespace cucache::trace
