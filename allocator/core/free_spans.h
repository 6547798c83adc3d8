// The free spans that one stream may use, by size, on three shelves.
// policy/placement.h chooses among the shelves.
#pragma once

#include <limits>
#include <vector>

#include "core/bins.h"
#include "core/block.h"

namespace cucache::detail {

class FreeSpans {
 public:
  // Each is its shelf's first bin.
  enum Shelf : unsigned {
    kSmall = 0,      // The small zone.
    kLarge = kBins,  // The large zone, but for its open spans.
    // The end of what is mapped, which can be extended. One block placed there
    // would end that.
    kOpen = 2 * kBins,
  };

  // The closest fit on a shelf, in a region of at most `largest`, or null. It
  // compares the newest `kDepth` spans of each bin, so that only with kAll does
  // it miss none.
  static constexpr int kAll = std::numeric_limits<int>::max();
  template <int kDepth>
  [[gnu::always_inline]] Block* Fit(Shelf shelf, std::size_t size,
                                    std::size_t alignment,
                                    std::size_t largest = SIZE_MAX) const {
    for (unsigned bin = shelf + BinOf(size);
         (bin = bins_.NextBin(bin)) < shelf + kBins; ++bin) {
      Block* best = nullptr;
      Block* span = bins_.Newest(bin);
      if (span == nullptr) __builtin_unreachable();
      int left = kDepth;
      do {
        if (span->Fits(size, alignment) && span->region <= largest &&
            (best == nullptr || span->size < best->size)) {
          best = span;
        }
      } while (--left > 0 && (span = bins_.Older(bin, span)) != nullptr);
      if (best != nullptr) return best;
    }
    return nullptr;
  }

  void Add(Block* span) {
    Label(span);
    bins_.Push(span);
  }

  // Lists `rest` in place of `span`, which had `whole` bytes when it was
  // listed.
  void Replace(Block* span, std::size_t whole, Block* rest) {
    Label(rest);
    bins_.Replace(span, whole, rest);
  }

  void Remove(Block* span) {
    bins_.Remove(span);
    span->state = Block::kClaimed;
  }

  bool Has(const Block* block) const {
    return block != nullptr && block->state == Block::kFree &&
           block->list == this;
  }

  // In each of these, `visit` may remove its argument, but no other span.

  template <typename Visit>
  void ForEach(Visit visit) const {
    bins_.ForEachBin([&](unsigned bin) { bins_.ForEachIn(bin, visit); });
  }
  // A zone's spans of at least `least` bytes, and some a little smaller.
  template <typename Visit>
  void ForEachOf(Zone zone, std::size_t least, Visit visit) const {
    const unsigned first = BinFrom(least);
    bins_.ForEachBin([&](unsigned bin) {
      if (ZoneOf(bin) == zone && bin % kBins >= first) {
        bins_.ForEachIn(bin, visit);
      }
    });
  }
  // At most `count`, from the largest bin down.
  template <typename Visit>
  void ForEachOfLargest(Zone zone, int count, Visit visit) const {
    std::array<unsigned, 2 * kBins> bins;  // NOLINT: filled as it is used.
    auto end = bins.begin();
    bins_.ForEachBin([&](unsigned bin) {
      if (ZoneOf(bin) == zone) *end++ = bin;
    });
    while (end != bins.begin() && count > 0) {
      const unsigned bin = *--end;
      for (Block* span = bins_.Newest(bin); span != nullptr && count-- > 0;
           span = bins_.Older(bin, span)) {
        visit(span);
      }
    }
  }
  // Those that were listed since NewRound, which are first in their bins. No
  // other has a stamp, so the work on a million spans is found from a few.
  template <typename Visit>
  void ForEachRecent(Visit visit) const {
    bins_.ForEachBin([&](unsigned bin) {
      for (Block* span = bins_.Newest(bin); span && span->round == round_;) {
        Block* older = bins_.Older(bin, span);
        visit(span);
        span = older;
      }
    });
  }
  // Every stamp must be 0.
  void NewRound() { ++round_; }

  std::vector<Block*> List(std::size_t least = 0) const;
  // It takes time in proportion to the shorter of the two.
  bool HasFewerThan(const FreeSpans& other) const;

  std::size_t bytes() const { return bins_.bytes(); }
  std::size_t Largest() const { return bins_.Largest(); }
  void Clear() { bins_.Clear(); }
  // Returns the number of spans.
  std::size_t SelfCheck() const;

 private:
  static Zone ZoneOf(unsigned bin) {
    return bin < kLarge ? kSmallZone : kLargeZone;
  }
  static bool IsOpen(const Block* span) {
    return span->right != nullptr && span->right->state == Block::kHole;
  }

  void Label(Block* span) const {
    span->state = Block::kFree;
    span->list = this;
    span->round = round_;
    const unsigned shelf = span->zone == kSmallZone ? kSmall
                           : IsOpen(span)           ? kOpen
                                                    : kLarge;
    span->bin = static_cast<std::uint16_t>(shelf + BinOf(span->size));
  }
  std::size_t CountUpTo(std::size_t most) const;

  Bins<3, false> bins_;
  std::uint32_t round_ = 0;
};

}  // namespace cucache::detail
