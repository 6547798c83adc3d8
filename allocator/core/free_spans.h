// The free spans that one owner may use, and the choice among them.
#pragma once

#include <array>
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
    span->bin = static_cast<std::uint16_t>(BinOf(span->size));
    span->shelf = span->zone == kLargeZone && IsOpen(span)
                      ? kOpen
                      : std::uint32_t{span->zone};
    shelves_[span->shelf].Push(span);
  }

  void Remove(Block* span) {
    shelves_[span->shelf].Remove(span);
    span->state = Block::kClaimed;
  }

  bool Has(const Block* block) const {
    return block != nullptr && block->state == Block::kFree &&
           block->owner == owner;
  }

  std::size_t bytes() const;
  std::size_t Largest() const;
  // The spans from `size`'s bin up, roughly smallest first.
  std::vector<Block*> List(std::size_t size = 0) const;
  void Clear();
  // Returns the number of spans.
  std::size_t SelfCheck() const;

  const std::uint64_t owner;

 private:
  // There is a shelf for each zone, and this one for the large zone's open
  // spans.
  static constexpr std::uint32_t kOpen = kZones;

  // A whole segment, which can go back to the driver, or the end of what is
  // mapped, which can be extended. One block placed there would end that.
  static bool IsOpen(const Block* span) {
    return span->right == nullptr ? span->left == nullptr
                                  : span->right->state == Block::kHole;
  }

  // The closest fit, but a large request spoils an open span only when it must,
  // or when it nearly fills a whole segment.
  template <bool kExhaustive>
  [[gnu::always_inline]] Block* Find(Zone zone, std::size_t size,
                                     std::size_t alignment) const {
    Block* span = Fit<kExhaustive>(shelves_[zone], size, alignment);
    const std::size_t snug = size + size / 8;
    if (zone == kSmallZone || (span != nullptr && span->size <= snug))
      return span;
    Block* open = Fit<kExhaustive>(shelves_[kOpen], size, alignment);
    const bool fills =
        open != nullptr && open->size <= snug && open->right == nullptr;
    return span == nullptr || fills ? open : span;
  }

  template <bool kExhaustive>
  [[gnu::always_inline]] static Block* Fit(const Bins& bins, std::size_t size,
                                           std::size_t alignment) {
    for (unsigned bin = BinOf(size); (bin = bins.NextBin(bin)) != kBins;
         ++bin) {
      Block* best = nullptr;
      Block* span = bins.Newest(bin);
      do {
        if (span->Fits(size, alignment) &&
            (best == nullptr || span->size < best->size)) {
          best = span;
        }
      } while (kExhaustive && (span = bins.Older(bin, span)) != nullptr);
      if (best != nullptr) return best;
    }
    return nullptr;
  }

  std::array<Bins, kZones + 1> shelves_;
};

}  // namespace cucache::detail
