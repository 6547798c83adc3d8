#include "core/chunks.h"

#include <algorithm>
#include <iterator>
#include <new>

namespace cucache::detail {

void Chunks::AddHole(Block* hole) {
  hole->state = Block::kHole;
  // Without a record, its addresses are merely not used again.
  try {
    holes_[hole->address] = hole;
  } catch (const std::bad_alloc&) {
    return;
  }
}

Block* Chunks::Fill(Arena& arena, Range range, std::size_t chunk_size) {
  std::map<Address, std::size_t> sizes;
  for (Address at = range.address; at < range.end(); at += chunk_size) {
    sizes[at] = std::min(chunk_size, range.end() - at);
  }
  arena.ExpectSplits(1);
  if (!holes_.contains(range.address)) throw std::bad_alloc();  // See AddHole.
  sizes_.merge(sizes);
  auto hole = holes_.extract(range.address);
  Block* block = hole.mapped();
  if (block->size > range.size) {
    hole.key() = range.end();
    hole.mapped() = arena.Split(block, range.size);
    holes_.insert(std::move(hole));
  }
  block->state = Block::kClaimed;
  return block;
}

void Chunks::Empty(Arena& arena, Block* block) {
  sizes_.erase(sizes_.find(block->address), sizes_.lower_bound(block->end()));
  if (block->right != nullptr && block->right->state == Block::kHole) {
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
