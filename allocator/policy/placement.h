// Placement: which free memory serves a request. A block is always cut from the
// low end of the span that is chosen here, at its real size.
#pragma once

#include <algorithm>

#include "core/arena.h"
#include "core/mru_cache.h"
#include "policy/policy.h"
#include "policy/tuning.h"

namespace cucache::detail {

// The closest fit. A large request avoids the open spans, which are whole
// segments and the end of what is mapped, unless nothing else fits or a whole
// segment fits much better.
template <int kDepth>
[[gnu::always_inline]] inline Block* ChooseSpan(const FreeSpans& spans,
                                                Zone zone, std::size_t size,
                                                std::size_t alignment) {
  if (zone == kSmallZone) {
    return spans.Fit<kDepth>(FreeSpans::kSmall, size, alignment);
  }
  Block* span = spans.Fit<kDepth>(FreeSpans::kLarge, size, alignment);
  const std::size_t snug = size + size / tuning::kSnugShare;
  if (span != nullptr && span->size <= snug) return span;
  Block* open = spans.Fit<kDepth>(FreeSpans::kOpen, size, alignment);
  if (span == nullptr) return open;
  const bool closer =
      open != nullptr && open->right == nullptr &&
      open->size <= std::max(snug, span->size / tuning::kMuchCloser);
  return closer ? open : span;
}

// The most of a wholly free segment that a request of `size` may leave over.
inline std::size_t MostLeftOver(const Policy& policy, const Accounts& accounts,
                                std::size_t size) {
  // A reservation is there to be cut.
  if (!policy.exchanges || accounts.reservation != 0) return kMaxRequest;
  const std::size_t headroom =
      Minus(accounts.capacity(), accounts.PeakWith(size));
  return std::clamp(headroom / tuning::kStrandedShare, tuning::kModestSegment,
                    kMaxRequest);
}

// Whether `span`, which fits, is a segment that should go back to the driver in
// exchange for a smaller one. That may need room to be aligned, and must still
// be the smaller.
inline bool TooLargeToCut(const Policy& policy, const Accounts& accounts,
                          const Block& span, std::size_t size,
                          std::size_t alignment) {
  return Arena::IsWholeRegion(&span) &&
         span.size - size >
             std::max(alignment, MostLeftOver(policy, accounts, size));
}

// The largest block that may serve `size` where blocks are not split. It is
// within the factor, so that live blocks alone never pass that.
inline std::size_t LargestFor(const Accounts& accounts, std::size_t size) {
  return size + Scale(size, std::min(accounts.factor - 1, tuning::kMostSlack));
}

// The cached block that serves a request as it is, or null: where blocks are
// split, and where they are not.
inline Block* ChooseExact(const MruCache& cache, std::size_t size,
                          std::size_t alignment) {
  return cache.FindExact(size, alignment, tuning::kExactDepth);
}
inline Block* ChooseNear(const Accounts& accounts, const MruCache& cache,
                         std::size_t size, std::size_t alignment) {
  return cache.FindNear(size, LargestFor(accounts, size), alignment,
                        tuning::kNearDepth);
}

// How particular the slow path is about a span.
enum class Reach {
  kFitting,  // Of the request's zone, and not too large to cut.
  kOwnZone,  // Of the request's zone.
  kAny,      // Whatever can hold the request.
};

// Whether a free or pending block may serve the request.
inline bool Suits(const Policy& policy, const Accounts& accounts,
                  const Block& block, std::size_t size, std::size_t alignment,
                  Reach reach) {
  if (!policy.reuses || !block.Fits(size, alignment)) return false;
  if (!policy.splits) {
    return Arena::IsWholeRegion(&block) && block.Padding(alignment) == 0 &&
           block.size <= LargestFor(accounts, size);
  }
  if (reach == Reach::kAny) return true;
  return block.zone == policy.ZoneOf(size) &&
         (reach == Reach::kOwnZone ||
          !TooLargeToCut(policy, accounts, block, size, alignment));
}

// The slow path's choice, which misses no span that suits.
inline Block* SearchSpans(const Policy& policy, const Accounts& accounts,
                          const FreeSpans& spans, std::size_t size,
                          std::size_t alignment, Reach reach) {
  const Zone own = policy.ZoneOf(size);
  for (const Zone zone : {own, own == kSmallZone ? kLargeZone : kSmallZone}) {
    Block* span = ChooseSpan<FreeSpans::kAll>(spans, zone, size, alignment);
    if (span && Suits(policy, accounts, *span, size, alignment, reach)) {
      return span;
    }
    if (policy.splits && reach != Reach::kAny) break;
  }
  return nullptr;
}

}  // namespace cucache::detail
