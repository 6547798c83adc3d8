// The free spans that one request may use with no CUDA call. They belong to up
// to three lanes, whose spans never merge, so this sees across their borders.
#pragma once

#include <array>

#include "core/arena.h"
#include "policy/placement.h"
#include "pool/lanes.h"

namespace cucache::detail {

class UsableMemory {
 public:
  // `shared` is the lane of a graph's pool, or null. `home` may be `idle`.
  UsableMemory(Lane& home, Lane* shared, Lane& idle)
      : lanes_{&home == &idle ? nullptr : &home, shared, &idle} {}

  // The most its own first; some may be null. The last is the idle lane.
  const std::array<Lane*, 3>& lanes() const { return lanes_; }
  // The bytes that are not idle.
  std::size_t own_bytes() const;
  std::size_t bytes() const { return own_bytes() + lanes_[2]->bytes(); }

  // The first and the last of the usable spans that adjoin `block` on each
  // side; `block` itself where there is none.
  Block* RunStart(Block* block) const {
    while (LaneOf(block->left) != nullptr) block = block->left;
    return block;
  }
  Block* RunEnd(Block* block) const {
    while (LaneOf(block->right) != nullptr) block = block->right;
    return block;
  }
  // Visits the large zone's spans of about `least` bytes and more.
  template <typename Visit>
  void ForEachLarge(std::size_t least, Visit visit) const {
    for (const Lane* lane : lanes_) {
      if (lane != nullptr) lane->spans->ForEachOf(kLargeZone, least, visit);
    }
  }

  // Claims a block that is made of several lanes' spans, and takes as little
  // idle memory as it can. Null if there is none.
  Block* ClaimJoined(Arena& arena, const Want& want) const;
  // Claims `range` as one block. It lies in the run of spans from `first`.
  Block* Claim(Arena& arena, Block* first, Range range) const;

 private:
  // Null unless `block` is a usable span.
  Lane* LaneOf(const Block* block) const {
    if (block == nullptr || block->state != Block::kFree) return nullptr;
    for (Lane* lane : lanes_) {
      if (lane != nullptr && lane->spans.get() == block->list) return lane;
    }
    return nullptr;
  }

  const std::array<Lane*, 3> lanes_;
};

}  // namespace cucache::detail
