#include "core/chunks.h"

#include <algorithm>
#include <iterator>

namespace cucache::detail {

void Chunks::AddHole(Block* hole) {
  hole->state = Block::kHole;
  holes_[hole->address] = hole;
}

Block* Chunks::Fill(Arena& arena, Range range, std::size_t chunk_size) {
  for (Address at = range.address; at < range.end(); at += chunk_size) {
    sizes_[at] = std::min(chunk_size, range.end() - at);
  }
  Block* block = holes_.extract(range.address).mapped();
  if (block->size > range.size) AddHole(arena.Split(block, range.size));
  block->state = Block::kClaimed;
  return block;
}

void Chunks::Empty(Arena& arena, Block* block) {
  sizes_.erase(sizes_.find(block->address), sizes_.lower_bound(block->end()));
  if (holes_.contains(block->end()) && block->right != nullptr) {
    holes_.erase(block->end());
    arena.Join(block);
  }
  if (block->left != nullptr && block->left->state == Block::kHole) {
    arena.Join(block->left);
  } else {
    AddHole(block);
  }
}

Range Chunks::At(Address address) const {
  const auto after = sizes_.upper_bound(address);
  if (after == sizes_.begin()) return {};
  const auto [start, size] = *std::prev(after);
  return address - start < size ? Range{start, size} : Range{};
}

Range Chunks::Within(Range range, std::size_t enough, std::size_t most) const {
  Range whole;
  for (auto chunk = std::make_reverse_iterator(sizes_.lower_bound(range.end()));
       chunk != sizes_.rend() && whole.size < enough; ++chunk) {
    const auto [start, size] = *chunk;
    if (start + size > range.end()) continue;
    if (start < range.address || whole.size + size > most) break;
    whole = {start, whole.size + size};
  }
  return whole;
}

}  // namespace cucache::detail
