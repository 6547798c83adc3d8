// Regions of memory, divided into blocks that split and merge in constant time.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "core/bins.h"
#include "core/block.h"

namespace cucache::detail {

// The free spans that one owner may use. Spans of different owners never merge.
struct FreeSpans {
  explicit FreeSpans(std::uint64_t id) : owner(id) {}

  // How many spans of a bin a quick search compares.
  static constexpr int kQuick = 8;
  static constexpr int kExhaustive = 1 << 30;

  // The best fit: the smallest, and of equals the lowest.
  Block* Find(Zone zone, std::size_t size, std::size_t alignment,
              int depth) const {
    const Bins& bins = zones[zone];
    for (unsigned bin = bins.NextBin(BinOf(size)); bin != kBins;
         bin = bins.NextBin(bin + 1)) {
      Block* best = nullptr;
      Block* span = bins.Newest(bin);
      for (int left = depth; span != nullptr && left > 0; --left) {
        if (span->Fits(size, alignment) &&
            (best == nullptr || span->size < best->size ||
             (span->size == best->size && span->address < best->address))) {
          best = span;
        }
        span = bins.Older(bin, span);
      }
      if (best != nullptr) return best;
    }
    return nullptr;
  }

  void Add(Block* span) {
    span->state = Block::kFree;
    span->owner = owner;
    span->bin = static_cast<std::uint16_t>(BinOf(span->size));
    zones[span->zone].Push(span);
  }

  void Remove(Block* span) {
    zones[span->zone].Remove(span);
    span->state = Block::kClaimed;
  }

  bool Has(const Block* block) const {
    return block != nullptr && block->state == Block::kFree &&
           block->owner == owner;
  }

  std::size_t bytes() const { return zones[0].bytes() + zones[1].bytes(); }

  // The spans from `size`'s bin up.
  std::vector<Block*> List(std::size_t size = 0) const;

  const std::uint64_t owner;
  std::array<Bins, kZones> zones;
};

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
  // `whole` is a region's only block, and in no list.
  void RemoveRegion(Block* whole);
  static bool IsWholeRegion(const Block* block) {
    return block->left == nullptr && block->right == nullptr;
  }

  // Leaves `block`, which is in no list, its first `size` bytes. Returns the
  // rest, in the same state.
  Block* Split(Block* block, std::size_t size) {
    if (spare_ == nullptr) [[unlikely]] {
      AddRecords();
    }
    Block* rest = spare_;
    spare_ = rest->chain;
    rest->address = block->address + size;
    rest->size = block->size - size;
    rest->stamp = block->stamp;
    rest->state = block->state;
    rest->zone = block->zone;
    rest->left = block;
    rest->right = block->right;
    if (rest->right != nullptr) rest->right->left = rest;
    block->right = rest;
    block->size = size;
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

  // Claims `size` aligned bytes from the start of a span that fits them.
  Block* Cut(FreeSpans& spans, Block* span, std::size_t size,
             std::size_t alignment) {
    spans.Remove(span);
    if (const std::size_t padding = span->Padding(alignment)) {
      Block* before = span;
      span = Split(before, padding);
      spans.Add(before);
    }
    if (span->size > size) spans.Add(Split(span, size));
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

  void AddRecords();

  Block* spare_ = nullptr;  // Unused records, linked by `chain`.
  std::vector<std::unique_ptr<Slab>> slabs_;
  std::map<Address, Region> regions_;
};

}  // namespace cucache::detail
