// The free spans that one owner may use, and the choice among them.
#pragma once

#include <algorithm>
#include <vector>

#include "core/bins.h"
#include "core/block.h"

namespace cucache::detail {

class FreeSpans {
 public:
  explicit FreeSpans(std::uint64_t id) : owner(id) {}

  // In constant time: only the newest span of each bin is considered.
  [[gnu::always_inline]] Block* FindQuickly(std::size_t size,
                                            std::size_t alignment) const {
    return Find<false>(ZoneOf(size), size, alignment);
  }
  // Misses no span that fits.
  Block* FindBest(Zone zone, std::size_t size, std::size_t alignment) const {
    return Find<true>(zone, size, alignment);
  }

  void Add(Block* span) {
    span->state = Block::kFree;
    span->owner = owner;
    const unsigned shelf = span->zone == kSmallZone ? kSmall
                           : IsOpen(span)           ? kOpen
                                                    : kLarge;
    span->bin = static_cast<std::uint16_t>(shelf + BinOf(span->size));
    bins_.Push(span);
  }

  void Remove(Block* span) {
    bins_.Remove(span);
    span->state = Block::kClaimed;
  }

  bool Has(const Block* block) const {
    return block != nullptr && block->state == Block::kFree &&
           block->owner == owner;
  }

  std::size_t bytes() const { return bins_.bytes(); }
  std::size_t Largest() const { return bins_.Largest(); }
  // The spans from `size`'s bin up, roughly smallest first.
  std::vector<Block*> List(std::size_t size = 0) const;
  void Clear() { bins_.Clear(); }
  // Returns the number of spans.
  std::size_t SelfCheck() const { return bins_.SelfCheck(Block::kFree, owner); }

  const std::uint64_t owner;

 private:
  // The first bin of each shelf. There is one for each zone, and one for the
  // large zone's open spans.
  static constexpr unsigned kSmall = 0;
  static constexpr unsigned kLarge = kBins;
  static constexpr unsigned kOpen = 2 * kBins;

  // A whole segment, which can go back to the driver, or the end of what is
  // mapped, which can be extended. One block placed there would end that.
  static bool IsOpen(const Block* span) {
    return span->right == nullptr ? span->left == nullptr
                                  : span->right->state == Block::kHole;
  }

  // The closest fit, but a large request spoils an open span only when it must,
  // or when that is a whole segment which fits it much better.
  template <bool kExhaustive>
  [[gnu::always_inline]] Block* Find(Zone zone, std::size_t size,
                                     std::size_t alignment) const {
    if (zone == kSmallZone) return Fit<kExhaustive>(kSmall, size, alignment);
    Block* span = Fit<kExhaustive>(kLarge, size, alignment);
    const std::size_t snug = size + size / 8;
    if (span != nullptr && span->size <= snug) return span;
    Block* open = Fit<kExhaustive>(kOpen, size, alignment);
    if (span == nullptr) return open;
    const bool closer = open != nullptr && open->right == nullptr &&
                        open->size <= std::max(snug, span->size / 2);
    return closer ? open : span;
  }

  template <bool kExhaustive>
  [[gnu::always_inline]] Block* Fit(unsigned shelf, std::size_t size,
                                    std::size_t alignment) const {
    for (unsigned bin = shelf + BinOf(size);
         (bin = bins_.NextBin(bin)) < shelf + kBins; ++bin) {
      Block* best = nullptr;
      Block* span = bins_.Newest(bin);
      if (span == nullptr) __builtin_unreachable();
      do {
        if (span->Fits(size, alignment) &&
            (best == nullptr || span->size < best->size)) {
          best = span;
        }
      } while (kExhaustive && (span = bins_.Older(bin, span)) != nullptr);
      if (best != nullptr) return best;
    }
    return nullptr;
  }

  Bins<3, false> bins_;
};

}  // namespace cucache::detail
