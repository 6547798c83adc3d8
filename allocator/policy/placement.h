// Placement: which free memory serves a request. A block is cut at its real
// size from one end of the span that is chosen here, which is nearly always the
// low.
#pragma once

#include <algorithm>

#include "core/arena.h"
#include "policy/policy.h"
#include "policy/tuning.h"

namespace cucache::detail {

// The largest request of the small zone. Small blocks outlive large ones, and
// one of them keeps a whole segment or chunk from the driver, so they have
// regions of their own. Where it fails: what one zone has free is of no use to
// the other, which counts in a small pool that could have stitched it.
inline std::size_t SmallLimit(const Policy& policy, const Accounts& accounts) {
  // A reservation is one region, which small requests must share.
  if (accounts.budget.reservation() != 0) return 0;
  return policy.stitches ? std::min(tuning::kSmallRequest,
                                    accounts.peak / tuning::kSmallRequestShare)
                         : tuning::kSmallRequest;
}

// One block keeps its whole segment from the driver. Where the device is
// crowded, these two bounds keep it from stranding much. They cost driver
// calls, and do not help against lasting blocks that are themselves large.
struct Crowding {
  // A block lies in a segment of at most this many times its size.
  std::size_t spread = kMaxRequest;
  // A free segment of which more than this would be left over is not cut, but
  // exchanged for a closer fit.
  std::size_t most_left_over = kMaxRequest;

  std::size_t LargestSegment(std::size_t size) const {
    std::size_t largest = 0;
    if (__builtin_mul_overflow(size, spread, &largest)) return kUnlimited;
    return std::max(largest, tuning::kModestSegment) + tuning::kPage;
  }
  // An exchanged segment may need room to be aligned, and must still be the
  // smaller.
  bool TooLargeToCut(const Block& span, std::size_t size,
                     std::size_t alignment) const {
    return Arena::IsWholeRegion(&span) &&
           span.size - size > std::max(alignment, most_left_over);
  }
};

// `size` is that of a request which is not yet live.
inline Crowding CrowdingOf(const Policy& policy, const Accounts& accounts,
                           std::size_t size = 0) {
  // A reservation is there to be cut. And with prefer=overlap these bounds
  // would lead to releases, so they apply only once there have had to be some.
  const Budget& budget = accounts.budget;
  if (policy.source != Source::kSegments || budget.reservation() != 0 ||
      (policy.overlaps && !budget.was_refused())) {
    return {};
  }
  const std::size_t capacity = budget.capacity();
  const std::size_t peak = accounts.PeakWith(size);
  const bool crowded = peak > Scale(capacity, tuning::kCrowded);
  return {.spread = crowded ? tuning::kCrowdedSpread : kMaxRequest,
          .most_left_over =
              std::clamp(Minus(capacity, peak) / tuning::kStrandedShare,
                         tuning::kModestSegment, kMaxRequest)};
}

// The closest fit. A large request avoids the end of what is mapped, unless
// nothing else fits.
template <int kDepth>
[[gnu::always_inline]] inline Block* ChooseSpan(const FreeSpans& spans,
                                                Zone zone, std::size_t size,
                                                std::size_t alignment,
                                                std::size_t largest) {
  if (zone == kSmallZone) {
    return spans.Fit<kDepth>(FreeSpans::kSmall, size, alignment);
  }
  Block* span = spans.Fit<kDepth>(FreeSpans::kLarge, size, alignment, largest);
  if (span != nullptr) return span;
  return spans.Fit<kDepth>(FreeSpans::kOpen, size, alignment, largest);
}

// Where a block lies in an idle span. A neighbour that is held back will soon
// be free, so the block keeps away from it, as if that free had waited. Where
// it fails: a span between two such neighbours is divided from one of them.
inline std::size_t OffsetInIdle(const Block& span, std::size_t size,
                                std::size_t alignment) {
  const auto is = [](const Block* block, Block::State state) {
    return block != nullptr && block->state == state;
  };
  return is(span.left, Block::kHeldBack) && !is(span.right, Block::kHeldBack) &&
                 !is(span.right, Block::kHole)
             ? RoundDown(span.end() - size, alignment) - span.address
             : span.Offset(size, alignment);
}

// What a refill will accept for a request.
struct Want {
  std::size_t size = 0;
  std::size_t alignment = kMinAlignment;
  Zone zone = kLargeZone;
  bool any_zone = false;
  Crowding crowding{};
  // If not 0, only a whole segment of at most this size, which is not cut.
  std::size_t whole_up_to = 0;

  std::size_t LargestRegion(Zone of) const {
    if (whole_up_to != 0) return whole_up_to;
    return of == kSmallZone
               ? kUnlimited
               : crowding.LargestSegment(size + alignment - kMinAlignment);
  }
  // Whether a free or pending block may serve.
  bool Suits(const Block& block) const {
    if (!block.Fits(size, alignment) || (block.zone != zone && !any_zone) ||
        block.region > LargestRegion(block.zone)) {
      return false;
    }
    return whole_up_to != 0
               ? Arena::IsWholeRegion(&block) && block.Padding(alignment) == 0
               : !crowding.TooLargeToCut(block, size, alignment);
  }
  // How much of such a block to take.
  std::size_t BytesOf(const Block& block) const {
    return whole_up_to != 0 ? block.size - block.Padding(alignment) : size;
  }
};

// The refill's choice, which looks through whole bins if it must.
inline Block* SearchSpans(const FreeSpans& spans, const Want& want) {
  if (spans.bytes() < want.size) return nullptr;
  const Zone other = want.zone == kSmallZone ? kLargeZone : kSmallZone;
  for (const Zone zone : {want.zone, other}) {
    const std::size_t largest = want.LargestRegion(zone);
    Block* span = ChooseSpan<tuning::kSearchDepth>(spans, zone, want.size,
                                                   want.alignment, largest);
    if (span == nullptr) {
      span = ChooseSpan<FreeSpans::kAll>(spans, zone, want.size, want.alignment,
                                         largest);
    }
    if (span != nullptr && want.Suits(*span)) return span;
    if (!want.any_zone) break;
  }
  return nullptr;
}

// The largest block that may serve `size` where blocks are not cut. It is
// within the factor, so that live blocks alone never pass that.
inline std::size_t LargestWhole(const Accounts& accounts, std::size_t size) {
  return size + Scale(size, std::min(accounts.budget.factor() - 1,
                                     tuning::kMostSlack));
}

}  // namespace cucache::detail
