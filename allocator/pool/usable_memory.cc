#include "pool/usable_memory.h"

namespace cucache::detail {

std::size_t UsableMemory::own_bytes() const {
  return (lanes_[0] ? lanes_[0]->bytes() : 0) +
         (lanes_[1] ? lanes_[1]->bytes() : 0);
}

Block* UsableMemory::ClaimJoined(Arena& arena, const Want& want) const {
  if (lanes_[1] == nullptr && lanes_[2]->spans->bytes() == 0) return nullptr;
  Block* best = nullptr;
  Address best_start = 0;
  std::size_t best_size = 0;
  const auto consider = [&](Block* own) {
    if (own->size <= best_size || own->region > want.LargestRegion(own->zone)) {
      return;
    }
    Block* first = RunStart(own);
    const Address end = RunEnd(own)->end();
    if (end - first->address < want.size) return;
    // From the start of the own span, or from as near to it as will fit.
    const Address start = std::min(RoundUp(own->address, want.alignment),
                                   RoundDown(end - want.size, want.alignment));
    if (start < first->address) return;
    best = first;
    best_start = start;
    best_size = own->size;
  };
  for (const Lane* lane : {lanes_[0], lanes_[1]}) {
    for (const Zone zone : {kSmallZone, kLargeZone}) {
      if (lane == nullptr || (zone != want.zone && !want.any_zone)) continue;
      lane->spans->ForEachOfLargest(zone, tuning::kJoinCandidates, consider);
    }
  }
  return best ? Claim(arena, best, {best_start, want.size}) : nullptr;
}

Block* UsableMemory::Claim(Arena& arena, Block* first, Range range) const {
  const auto cut = [&](Block* span, Address from) {
    return arena.Cut(*LaneOf(span)->spans, span, from - span->address,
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
