// Lists of blocks by size: a bucket for each power of two, in 16 bins.
#pragma once

#include <array>
#include <bit>

#include "core/block.h"

namespace cucache::detail {

// The buckets start at kMinAlignment, the smallest block.
inline constexpr unsigned kBuckets = 40;
inline constexpr unsigned kBinsPerBucket = 16;
inline constexpr unsigned kBins = kBuckets * kBinsPerBucket;

// A double begins with its power of two, and then which sixteenth of that it
// lies in. So sizes under 8 KiB, being multiples of 256, have a bin each.
constexpr unsigned BinOf(std::size_t size) {
  constexpr auto top_bits = [](std::int64_t value) {
    return std::bit_cast<std::uint64_t>(static_cast<double>(value)) >> 48;
  };
  return top_bits(static_cast<std::int64_t>(size)) - top_bits(kMinAlignment);
}
static_assert(BinOf(2 * kMaxRequest - kMinAlignment) == kBins - 1);

// The same for a bound, which may be under the smallest block.
constexpr unsigned BinFrom(std::size_t bound) {
  return bound < kMinAlignment ? 0 : BinOf(bound);
}

constexpr unsigned BucketOf(unsigned bin) { return bin / kBinsPerBucket; }

// `kShelves` sets of kBins lists, numbered on from each other. Each list has
// its newest block first, and a bitmap in two levels says which lists have any.
//
// With `kLazy` a bin may stay marked when it is empty, until a search finds it
// so. That spares a hit and its Free all work on the bitmap.
template <unsigned kShelves, bool kLazy>
class Bins {
 public:
  static constexpr unsigned kEnd = kShelves * kBins;

  Bins() { Clear(); }
  Bins(const Bins&) = delete;
  Bins& operator=(const Bins&) = delete;

  std::size_t bytes() const { return bytes_; }
  bool empty() const { return bytes_ == 0; }

  // Into the bin that `block->bin` names.
  void Push(Block* block) {
    LinkFirst(block);
    bytes_ += block->size;
    Mark(block->bin);
  }

  // Removes `old`, which was pushed with `size` bytes, and pushes `block`. If
  // they share a bin, as they often do, the bitmap is left alone.
  void Replace(Block* old, std::size_t size, Block* block) {
    const bool last = old->next == old->prev;
    Unlink(old, size - block->size);
    LinkFirst(block);
    if (old->bin == block->bin) return;
    if (last) Unmark(old->bin);
    Mark(block->bin);
  }

  void Remove(Block* block) {
    const bool last = block->next == block->prev;
    Unlink(block, block->size);
    if (last) Unmark(block->bin);
  }

  void RemoveLazily(Block* block) requires kLazy { Unlink(block, block->size); }

  // Each gives null where there is no such block.
  Block* Newest(unsigned bin) const { return At(bin, heads_[bin].next); }
  Block* Oldest(unsigned bin) const { return At(bin, heads_[bin].prev); }
  Block* Older(unsigned bin, Block* block) const {
    return At(bin, block->next);
  }

  // The first bin from `bin` on that has a block, or kEnd.
  [[gnu::always_inline]] unsigned NextBin(unsigned bin) const {
    for (;;) {
      unsigned word = bin / 64;
      if (const std::uint64_t bits = marks_[word] >> (bin % 64)) {
        bin += std::countr_zero(bits);
      } else {
        const std::uint64_t above = words_ >> ++word;
        if (above == 0) return kEnd;
        word += std::countr_zero(above);
        bin = word * 64 + __builtin_ctzll(marks_[word]);
      }
      if (Confirm(bin)) return bin;
    }
  }

  // The last bin that has a block, of which there must be one.
  [[gnu::always_inline]] unsigned TopBin() const {
    for (;;) {
      const unsigned word = TopBit(words_);
      const unsigned bin = word * 64 + TopBit(marks_[word]);
      if (Confirm(bin)) return bin;
    }
  }

  // Visits each bin that has a block. `visit` may empty it.
  template <typename Visit>
  void ForEachBin(Visit visit) const {
    for (std::uint64_t words = words_; words != 0; words &= words - 1) {
      const unsigned word = std::countr_zero(words);
      for (std::uint64_t bits = marks_[word]; bits != 0; bits &= bits - 1) {
        const unsigned bin = word * 64 + std::countr_zero(bits);
        if (Confirm(bin)) visit(bin);
      }
    }
  }

  // `visit` may remove its argument, but no other block.
  template <typename Visit>
  void ForEachIn(unsigned bin, Visit visit) const {
    for (Block* block = Newest(bin); block != nullptr;) {
      Block* older = Older(bin, block);
      visit(block);
      block = older;
    }
  }

  std::size_t Largest() const;
  void Clear();
  // Returns the number of blocks, all of which must be in `state`.
  std::size_t SelfCheck(Block::State state) const;

 private:
  static std::uint64_t Bit(std::size_t index) {
    return std::uint64_t{1} << (index % 64);
  }
  static unsigned TopBit(std::uint64_t bits) {
    return 63 ^ static_cast<unsigned>(__builtin_clzll(bits));
  }

  Block* At(unsigned bin, Link* link) const {
    if (link == &heads_[bin]) return nullptr;
    if (link == nullptr) __builtin_unreachable();
    return static_cast<Block*>(link);
  }

  void LinkFirst(Block* block) {
    Link* head = &heads_[block->bin];
    Link* first = head->next;
    block->next = first;
    first->prev = block;
    block->prev = head;
    head->next = block;
  }

  void Mark(std::size_t bin) {
    if constexpr (kLazy) {
      if (marked_[bin]) return;
      marked_[bin] = true;
    }
    marks_[bin / 64] |= Bit(bin);
    words_ |= Bit(bin / 64);
  }

  void Unlink(Block* block, std::size_t bytes) {
    Link* next = block->next;
    Link* prev = block->prev;
    prev->next = next;
    next->prev = prev;
    bytes_ -= bytes;
  }

  void Unmark(std::size_t bin) const {
    if constexpr (kLazy) marked_[bin] = false;
    if ((marks_[bin / 64] ^= Bit(bin)) == 0) words_ ^= Bit(bin / 64);
  }

  // Whether a marked bin has a block.
  bool Confirm(unsigned bin) const {
    if (!kLazy || heads_[bin].next != &heads_[bin]) return true;
    Unmark(bin);
    return false;
  }

  std::array<Link, kEnd> heads_;
  std::size_t bytes_ = 0;
  mutable std::uint64_t words_ = 0;
  // The extra word lets a search start at kEnd.
  mutable std::array<std::uint64_t, kEnd / 64 + 1> marks_{};
  // marks_, quicker to read.
  mutable std::array<bool, kLazy ? kEnd : 0> marked_{};
};

}  // namespace cucache::detail
