// Regions of memory, divided into blocks that split and merge in constant time.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "core/block.h"
#include "core/free_spans.h"

namespace cucache::detail {

// Owns every Block. A region is what one driver call gave, and blocks never
// merge across regions, since CUDA rejects a copy that spans two allocations.
class Arena {
 public:
  struct Region {
    std::size_t size;
    Block* first;  // Stable: a split or a join keeps the lower block's record.
  };

  // Returns the region's one block, claimed.
  Block* AddRegion(Address address, std::size_t size, Zone zone);
  // Sees to it that the next AddRegion needs no host memory.
  void ExpectRegion();
  // `whole` is a region's only block, and in no list.
  void RemoveRegion(Block* whole);
  static bool IsWholeRegion(const Block* block) {
    return block->left == nullptr && block->right == nullptr;
  }

  // Sees to it that this many splits will need no host memory.
  void ExpectSplits(std::size_t count) {
    for (Block* const* spare = &spare_; count > 0; --count) {
      if (*spare == nullptr) [[unlikely]] {
        return AddRecords(count);
      }
      spare = &(*spare)->chain;
    }
  }

  // Leaves `block`, which is in no list, its first `size` bytes. Returns the
  // rest, in the same state.
  Block* Split(Block* block, std::size_t size) {
    ExpectSplits(1);
    Block* rest = SplitOntoSpare(block, size);
    rest->state = block->state;
    return rest;
  }

  // Makes `block` swallow its right neighbour. Neither is in a list.
  void Join(Block* block) {
    Block* right = block->right;
    block->size += right->size;
    block->right = right->right;
    if (block->right != nullptr) block->right->left = block;
    right->chain = spare_;
    spare_ = right;
  }

  // Claims `size` bytes of a free span, from `offset` bytes into it. If the
  // host has no memory for the records, it throws with nothing changed.
  Block* Cut(FreeSpans& spans, Block* span, std::size_t offset,
             std::size_t size) {
    ExpectSplits(offset != 0 ? 2 : 1);
    if (offset != 0) {
      Block* before = span;
      spans.Remove(before);
      span = SplitOntoSpare(before, offset);
      span->state = Block::kClaimed;  // The shelf of `before` depends on it.
      spans.Add(before);
      if (span->size > size) spans.Add(SplitOntoSpare(span, size));
    } else if (const std::size_t whole = span->size; whole > size) {
      spans.Replace(span, whole, SplitOntoSpare(span, size));
    } else {
      spans.Remove(span);
    }
    span->state = Block::kClaimed;
    return span;
  }

  // Frees a block that is in no list, and returns the span that it merged into.
  Block* Merge(FreeSpans& spans, Block* block, std::uint64_t stamp) {
    if (Block* right = block->right; spans.Has(right)) {
      stamp = std::max(stamp, right->stamp);
      spans.Remove(right);
      Join(block);
    }
    if (Block* left = block->left; spans.Has(left)) {
      stamp = std::max(stamp, left->stamp);
      spans.Remove(left);
      Join(left);
      block = left;
    }
    block->stamp = stamp;
    spans.Add(block);
    return block;
  }

  const std::map<Address, Region>& regions() const { return regions_; }
  // No region has been smaller.
  std::size_t smallest_region() const { return smallest_region_; }
  // The region that contains `address`, or null.
  const Region* RegionAt(Address address) const;

  // By address, holes included.
  template <typename Visit>
  void ForEachBlock(Visit visit) const {
    for (const auto& [address, region] : regions_) {
      for (Block* block = region.first; block; block = block->right) {
        visit(*block);
      }
    }
  }

  std::size_t host_bytes() const;
  void Clear();
  void SelfCheck() const;

 private:
  using Slab = std::array<Block, 256>;

  void AddRecords(std::size_t least);

  Block* SplitOntoSpare(Block* block, std::size_t size) {
    Block* rest = spare_;
    spare_ = rest->chain;
    rest->address = block->address + size;
    rest->size = block->size - size;
    rest->stamp = block->stamp;
    rest->zone = block->zone;
    rest->region = block->region;
    rest->left = block;
    rest->right = block->right;
    if (rest->right != nullptr) rest->right->left = rest;
    block->right = rest;
    block->size = size;
    return rest;
  }

  Block* spare_ = nullptr;  // Unused records, linked by `chain`.
  std::vector<std::unique_ptr<Slab>> slabs_;
  std::map<Address, Region> regions_;
  std::map<Address, Region>::node_type spare_region_;
  std::size_t smallest_region_ = SIZE_MAX;
};

}  // namespace cucache::detail
