// Lists of blocks by size: a bucket for each power of two, in 16 bins.
#pragma once

#include <array>
#include <bit>

#include "core/block.h"

namespace cucache::detail {

inline constexpr int kBuckets = 48;
inline constexpr unsigned kBinBits = 4;
inline constexpr unsigned kBins = 640;

constexpr unsigned Log2(std::size_t value) {
  return 63 ^ static_cast<unsigned>(__builtin_clzll(value));
}

// Sizes up to 8 KiB have a bin each. Above that, a bin spans a sixteenth of its
// bucket.
constexpr unsigned BinOf(std::size_t size) {
  const std::size_t units = size >> 8;
  const unsigned shift = Log2(units | (1U << kBinBits)) - kBinBits;
  return (shift << kBinBits) + static_cast<unsigned>(units >> shift);
}
static_assert(BinOf(4 * kMaxRequest) + 1 < kBins);

// Each list has its newest block first. A bitmap says which bins may have any:
// bits are set by Push and cleared only when a search finds the bin empty,
// which keeps the bitmap out of Remove.
class Bins {
 public:
  Bins() { Clear(); }
  Bins(const Bins&) = delete;
  Bins& operator=(const Bins&) = delete;

  std::size_t bytes() const { return bytes_; }
  bool empty() const { return bytes_ == 0; }

  // Into the bin that `block->bin` names.
  void Push(Block* block) {
    const unsigned bin = block->bin;
    Link* head = &heads_[bin];
    Link* first = head->next;
    block->next = first;
    block->prev = head;
    first->prev = block;
    head->next = block;
    marks_[bin / 64] |= std::uint64_t{1} << (bin % 64);
    bytes_ += block->size;
  }

  void Remove(Block* block) {
    Link* next = block->next;
    Link* prev = block->prev;
    prev->next = next;
    next->prev = prev;
    bytes_ -= block->size;
  }

  // Each gives null where there is no such block.
  Block* Newest(unsigned bin) const { return At(bin, heads_[bin].next); }
  Block* Oldest(unsigned bin) const { return At(bin, heads_[bin].prev); }
  Block* Older(unsigned bin, Block* block) const {
    return At(bin, block->next);
  }

  // The first bin from `bin` on that has a block, or kBins.
  unsigned NextBin(unsigned bin) const {
    unsigned word = bin / 64;
    std::uint64_t bits = marks_[word] & (~std::uint64_t{0} << (bin % 64));
    for (;;) {
      while (bits == 0) {
        if (++word == kWords) return kBins;
        bits = marks_[word];
      }
      bin = word * 64 + std::countr_zero(bits);
      if (heads_[bin].next != &heads_[bin]) return bin;
      marks_[word] ^= bits & -bits;
      bits &= bits - 1;
    }
  }

  // Visits every block from `size`'s bin up. `visit` may remove its argument,
  // but no other block.
  template <typename Visit>
  void ForEach(std::size_t size, Visit visit) const {
    for (unsigned bin = NextBin(BinOf(size)); bin != kBins;
         bin = NextBin(bin + 1)) {
      for (Block* block = Newest(bin); block != nullptr;) {
        Block* older = Older(bin, block);
        visit(block);
        block = older;
      }
    }
  }

  std::size_t Largest() const;
  void Clear();
  // Returns the number of blocks, all of which must be `owner`'s and in
  // `state`.
  std::size_t SelfCheck(Block::State state, std::uint64_t owner) const;

 private:
  static constexpr unsigned kWords = kBins / 64;

  Block* At(unsigned bin, Link* link) const {
    if (link == nullptr) __builtin_unreachable();
    return link == &heads_[bin] ? nullptr : static_cast<Block*>(link);
  }

  std::size_t bytes_ = 0;
  mutable std::array<std::uint64_t, kWords> marks_{};
  std::array<Link, kBins> heads_{};
};

}  // namespace cucache::detail
