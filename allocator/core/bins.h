// Lists of blocks by size: a bucket for each power of two, in 16 bins.
#pragma once

#include <array>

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

// Each list has its newest block first, and a bitmap in two levels says which
// lists have any.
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
    bytes_ += block->size;
    if (!marked_[bin]) Mark(bin);
  }

  void Remove(Block* block) {
    if (block->next == block->prev) Unmark(block->bin);
    RemoveBriefly(block);
  }

  // Leaves the bin marked even if it is now empty, which saves a hit and its
  // Free all work on the bitmap. A search that finds it so will unmark it.
  void RemoveBriefly(Block* block) {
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
  [[gnu::always_inline]] unsigned NextBin(unsigned bin) const {
    for (;;) {
      unsigned word = bin / 64;
      if (const std::uint64_t bits = marks_[word] >> (bin % 64)) {
        bin += __builtin_ctzll(bits);
      } else {
        const unsigned above = words_ >> word >> 1;
        if (above == 0) return kBins;
        word += 1 + __builtin_ctz(above);
        bin = word * 64 + __builtin_ctzll(marks_[word]);
      }
      if (Confirm(bin)) return bin;
    }
  }

  // The last bin that has a block, of which there must be one.
  [[gnu::always_inline]] unsigned TopBin() const {
    for (;;) {
      const unsigned word = Log2(words_);
      const unsigned bin = word * 64 + Log2(marks_[word]);
      if (Confirm(bin)) return bin;
    }
  }

  // Visits each bin from `first` on that has a block. `visit` may empty it.
  template <typename Visit>
  void ForEachBin(unsigned first, Visit visit) const {
    std::uint64_t wanted = ~std::uint64_t{0} << (first % 64);
    for (unsigned word = first / 64; words_ >> word != 0; ++word) {
      for (std::uint64_t bits = marks_[word] & wanted; bits != 0;
           bits &= bits - 1) {
        const unsigned bin = word * 64 + __builtin_ctzll(bits);
        if (Confirm(bin)) visit(bin);
      }
      wanted = ~std::uint64_t{0};
    }
  }

  // Visits every block from `size`'s bin up. `visit` may remove its argument,
  // but no other block.
  template <typename Visit>
  void ForEach(std::size_t size, Visit visit) const {
    ForEachBin(BinOf(size), [&](unsigned bin) {
      for (Block* block = Newest(bin); block != nullptr;) {
        Block* older = Older(bin, block);
        visit(block);
        block = older;
      }
    });
  }

  std::size_t Largest() const;
  void Clear();
  // Returns the number of blocks, all of which must be `owner`'s and in
  // `state`.
  std::size_t SelfCheck(Block::State state, std::uint64_t owner) const;

 private:
  static constexpr unsigned kWords = kBins / 64;

  Block* At(unsigned bin, Link* link) const {
    if (link == &heads_[bin]) return nullptr;
    if (link == nullptr) __builtin_unreachable();
    return static_cast<Block*>(link);
  }

  void Mark(unsigned bin) {
    marked_[bin] = true;
    marks_[bin / 64] |= std::uint64_t{1} << (bin % 64);
    words_ |= 1U << (bin / 64);
  }

  void Unmark(unsigned bin) const {
    marked_[bin] = false;
    marks_[bin / 64] ^= std::uint64_t{1} << (bin % 64);
    if (marks_[bin / 64] == 0) words_ ^= 1U << (bin / 64);
  }

  // Whether a marked bin has a block.
  bool Confirm(unsigned bin) const {
    if (heads_[bin].next != &heads_[bin]) return true;
    Unmark(bin);
    return false;
  }

  std::array<Link, kBins> heads_;
  std::size_t bytes_ = 0;
  mutable unsigned words_ = 0;
  mutable std::array<std::uint64_t, kWords> marks_{};
  mutable std::array<bool, kBins> marked_{};  // marks_, quicker to read.
};

}  // namespace cucache::detail
