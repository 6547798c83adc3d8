#include "pool/usable_memory.h"

namespace cucache::detail {

std::size_t UsableMemory::own_bytes() const {
  return (lanes_[0] ? lanes_[0]->bytes() : 0) +
         (lanes_[1] ? lanes_[1]->bytes() : 0);
}

Block* UsableMemory::ClaimJoined(Arena& arena, std::optional<Zone> zone,
                                 std::size_t size,
                                 std::size_t alignment) const {
  if (lanes_[1] == nullptr && lanes_[2]->spans.bytes() == 0) return nullptr;
  Block* best = nullptr;
  Address best_start = 0;
  std::size_t best_size = 0;
  const auto consider = [&](Block* own) {
    if (own->size <= best_size || (zone && own->zone != *zone)) return;
    Block* first = RunStart(own);
    const Address end = RunEnd(own)->end();
    if (end - first->address < size) return;
    // From the start of the own span, or from as near to it as will fit.
    const Address start = std::min(RoundUp(own->address, alignment),
                                   RoundDown(end - size, alignment));
    if (start < first->address) return;
    best = first;
    best_start = start;
    best_size = own->size;
  };
  for (const Lane* lane : {lanes_[0], lanes_[1]}) {
    if (lane != nullptr) lane->spans.ForEach(consider);
  }
  return best != nullptr ? Claim(arena, best, {best_start, size}) : nullptr;
}

Block* UsableMemory::Claim(Arena& arena, Block* first, Range range) const {
  const auto cut = [&](Block* span, Address from) {
    return arena.Cut(LaneOf(span)->spans, span, from - span->address,
                     std::min(span->end(), range.end()) - from);
  };
  arena.ExpectSplits(2);
  while (first->end() <= range.address) first = first->right;
  Block* block = cut(first, range.address);
  while (block->size < range.size) {
    cut(block->right, block->end());
    arena.Join(block);
  }
  return block;
}

}  // namespace cucache::detail
