// How much is mapped at once, and in what chunks. Each chunk costs three driver
// calls, and one more for each view that has it.
#include <algorithm>

#include "cucache/driver.h"
#include "policy/growth.h"

namespace cucache::detail {
namespace {

using tuning::kPage;

// How much a step may add, within the factor and what is left of the device.
std::size_t RoomToMap(const Accounts& accounts, const Shortage& shortage) {
  const std::size_t most = std::max(Allowance(accounts, shortage),
                                    HeldBeforeViews(accounts, shortage));
  std::size_t room = std::min(Minus(most, accounts.held),
                              accounts.left() / tuning::kRemainingShare);
  // What a busy stream does not use of a step, the others cannot have.
  return shortage.in_flight != 0 ? std::min(room, shortage.fragments) : room;
}

std::size_t AmpleStep(const Accounts& accounts, const Shortage& shortage) {
  const std::size_t held = accounts.held;
  if (shortage.zone == kSmallZone) {
    return accounts.by_zone[kSmallZone] / tuning::kSmallMappedStepShare;
  }
  if (held < tuning::kDoubleBelow) {
    return std::min(held, tuning::kDoubleBelow - held);
  }
  const tuning::Mapped& tuned = MappedTuning(accounts);
  // A pool that is buying is not climbing, but filling in gaps.
  const std::size_t climb =
      shortage.views_are_dear ? 0 : Minus(held, accounts.before_climb);
  return std::min(std::max(held / tuned.step_share, climb / tuned.climb_share),
                  Minus(HeldBeforeViews(accounts, shortage), held));
}

// A chunk that has one live byte can be neither returned nor stitched whole, so
// chunks shrink as the device fills. But a large request does without tiny
// ones, for each of which its views would pay.
std::size_t ChunkSize(const Accounts& accounts, std::size_t bytes,
                      std::size_t request) {
  const std::size_t capacity = accounts.budget.capacity();
  const std::size_t largest = capacity / tuning::kLargestChunkShare;
  const double left =
      std::min(1.0, static_cast<double>(accounts.left()) /
                        (tuning::kRoomyDevice * static_cast<double>(capacity)));
  std::size_t most =
      std::max({Scale(largest, left * left * left),
                std::min(largest, request / tuning::kRequestChunks),
                capacity / tuning::kSmallestChunkShare});
  if (const tuning::Mapped& tuned = MappedTuning(accounts);
      tuned.chunk_share != 0) {
    most = std::min(most, std::max((accounts.held + bytes) / tuned.chunk_share,
                                   bytes / tuned.chunk_step_share));
  }
  const std::size_t chunks =
      1 + (bytes - 1) / std::max(RoundDown(most, kPage), kPage);
  return RoundUp(1 + (bytes - 1) / chunks, kPage);
}

}  // namespace

// Rent, then buy. A view pays only if it is used again, so a program that does
// not repeat itself is better served by memory, while the device has some.
std::size_t HeldBeforeViews(const Accounts& accounts,
                            const Shortage& shortage) {
  const Budget& budget = accounts.budget;
  const std::size_t peak = accounts.PeakWith(shortage.size);
  const std::size_t close =
      Scale(peak, MappedTuning(accounts).grow_within) + shortage.in_flight;
  const std::size_t bought =
      shortage.views_are_dear
          ? std::min(Scale(peak, 1 + tuning::kBuyRoom * (budget.factor() - 1)),
                     budget.proven_capacity())
          : 0;
  return std::min(std::max(close, bought), budget.capacity());
}

Growth MappedStep(const Policy& policy, const Accounts& accounts,
                  const Shortage& shortage, bool frugal) {
  // Only a segment can be smaller than a page.
  if (shortage.hole.size == 0 && DriverFootprint(shortage.size) < kPage &&
      (frugal || accounts.left() < kPage)) {
    return SegmentStep(policy, accounts, shortage, frugal);
  }
  const std::size_t ample = frugal ? 0
                                   : std::min(AmpleStep(accounts, shortage),
                                              RoomToMap(accounts, shortage));
  std::size_t bytes = std::max(shortage.to_map, RoundDown(ample, kPage));
  if (shortage.hole.size != 0) bytes = std::min(bytes, shortage.hole.size);
  return {bytes, shortage.zone, ChunkSize(accounts, bytes, shortage.size),
          shortage.hole.address};
}

}  // namespace cucache::detail
