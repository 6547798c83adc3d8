#include "core/arena.h"

#include <iterator>
#include <utility>

namespace cucache::detail {

void Arena::ExpectRegion() {
  ExpectSplits(1);
  if (!spare_region_) spare_region_ = decltype(regions_){{0, {}}}.extract(0);
}

Block* Arena::AddRegion(Address address, std::size_t size, Zone zone) {
  ExpectRegion();
  Block* block = spare_;
  spare_region_.key() = address;
  spare_region_.mapped() = {size, block};
  regions_.insert(std::exchange(spare_region_, {}));
  spare_ = block->chain;
  *block = {};
  smallest_region_ = std::min(smallest_region_, size);
  block->address = address;
  block->size = block->region = size;
  block->state = Block::kClaimed;
  block->zone = zone;
  return block;
}

void Arena::RemoveRegion(Block* whole) {
  regions_.erase(whole->address);
  whole->guards_start = false;
  whole->chain = spare_;
  spare_ = whole;
}

const Arena::Region* Arena::RegionAt(Address address) const {
  const auto after = regions_.upper_bound(address);
  if (after == regions_.begin()) return nullptr;
  const auto& [start, region] = *std::prev(after);
  return address - start < region.size ? &region : nullptr;
}

[[gnu::noinline]] void Arena::AddRecords(std::size_t least) {
  for (std::size_t added = 0; added < least; added += Slab().size()) {
    Slab& slab = *slabs_.emplace_back(std::make_unique_for_overwrite<Slab>());
    for (auto record = slab.rbegin(); record != slab.rend(); ++record) {
      *record = {};
      record->chain = spare_;
      spare_ = &*record;
    }
  }
}

std::size_t Arena::host_bytes() const {
  constexpr std::size_t kMapNode = 64;
  return slabs_.size() * sizeof(Slab) + slabs_.capacity() * sizeof(void*) +
         regions_.size() * kMapNode;
}

void Arena::Clear() { *this = Arena(); }

void Arena::SelfCheck() const {
  std::size_t records = 0;
  Address next = 0;
  for (const auto& [start, region] : regions_) {
    Require(start >= next, "regions do not overlap");
    next = start;
    const Block* left = nullptr;
    for (const Block* block = region.first; block; block = block->right) {
      Require(block->address == next && block->size > 0 && block->left == left,
              "blocks tile their region");
      Require(left == nullptr || left->state != Block::kFree ||
                  block->state != Block::kFree || left->list != block->list,
              "a list's adjacent spans are merged");
      next = block->end();
      left = block;
      ++records;
    }
    Require(next == start + region.size, "blocks fill their region");
  }
  for (const Block* spare = spare_; spare; spare = spare->chain) ++records;
  Require(records == slabs_.size() * Slab().size(), "no record is lost");
}

}  // namespace cucache::detail
