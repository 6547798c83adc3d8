// The free spans that one owner may use, by size, on three shelves.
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
    // A whole segment, which can go back to the driver, or the end of what is
    // mapped, which can be extended. One block placed there would end that.
    kOpen = 2 * kBins,
  };

  explicit FreeSpans(std::uint64_t id) : owner(id) {}

  // The closest fit on a shelf, or null. It compares the newest `kDepth` spans
  // of each bin, so that only with kAll does it miss none.
  static constexpr int kAll = std::numeric_limits<int>::max();
  template <int kDepth>
  [[gnu::always_inline]] Block* Fit(Shelf shelf, std::size_t size,
                                    std::size_t alignment) const {
    for (unsigned bin = shelf + BinOf(size);
         (bin = bins_.NextBin(bin)) < shelf + kBins; ++bin) {
      Block* best = nullptr;
      Block* span = bins_.Newest(bin);
      if (span == nullptr) __builtin_unreachable();
      int left = kDepth;
      do {
        if (span->Fits(size, alignment) &&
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
           block->owner == owner;
  }

  // `visit` may remove its argument, but no other span.
  template <typename Visit>
  void ForEach(Visit visit) const {
    bins_.ForEachBin([&](unsigned bin) { bins_.ForEachIn(bin, visit); });
  }
  std::vector<Block*> List() const;
  // The same, in a vector that may have room already.
  const std::vector<Block*>& List(std::vector<Block*>* spans) const;

  std::size_t bytes() const { return bins_.bytes(); }
  std::size_t Largest() const { return bins_.Largest(); }
  void Clear() { bins_.Clear(); }
  // Returns the number of spans.
  std::size_t SelfCheck() const { return bins_.SelfCheck(Block::kFree, owner); }

  std::uint64_t owner;  // May change only while there are no spans.

 private:
  static bool IsOpen(const Block* span) {
    return span->right == nullptr ? span->left == nullptr
                                  : span->right->state == Block::kHole;
  }

  void Label(Block* span) const {
    span->state = Block::kFree;
    span->owner = owner;
    const unsigned shelf = span->zone == kSmallZone ? kSmall
                           : IsOpen(span)           ? kOpen
                                                    : kLarge;
    span->bin = static_cast<std::uint16_t>(shelf + BinOf(span->size));
  }

  Bins<3, false> bins_;
};

}  // namespace cucache::detail
