// The size of a new segment. Room taken ahead of need saves driver calls, but
// is what makes a full device fail where cudaMalloc would not.
#include <algorithm>

#include "cucache/driver.h"
#include "policy/growth.h"
#include "policy/placement.h"

namespace cucache::detail {
namespace {

using tuning::kModestSegment;
using tuning::kPage;

// Room for the block itself to grow, where outgrown segments cannot go back: in
// a graph, and with prefer=overlap. It is given only on the evidence of such
// segments. A block that keeps growing still leaves up to four times its size.
std::size_t RoomToGrow(const Policy& policy, const Accounts& accounts,
                       const Shortage& shortage) {
  if (shortage.for_graph) {
    return std::min(Scale(shortage.size, tuning::kGraphRoom),
                    shortage.fragments);
  }
  if (!policy.overlaps) return 0;
  const double evidence = static_cast<double>(shortage.outgrown) /
                          static_cast<double>(accounts.PeakWith(shortage.size));
  return Scale(shortage.size, std::min(evidence / tuning::kOutgrownPeaks, 1.0));
}

// Room for other blocks: a share of the pool, less the ends of segments that
// are free already. So a program that only loads strands one step at most.
std::size_t RoomForOthers(const Policy& policy, const Accounts& accounts,
                          const Shortage& shortage) {
  const std::size_t share =
      accounts.by_zone[kLargeZone] /
      (policy.overlaps ? tuning::kOverlapStepShare : tuning::kLargeStepShare);
  std::size_t room = Minus(
      std::min(share, accounts.budget.capacity() / tuning::kLargestStepShare),
      shortage.ends);
  if (!policy.overlaps) {
    room = std::min(room, Minus(Allowance(accounts, shortage), accounts.held));
  }
  return room;
}

// Blocks of a few pages share a segment, or rounding would be most of it.
std::size_t RoomForPeers(const Policy& policy, const Accounts& accounts,
                         const Shortage& shortage) {
  if (shortage.size > kModestSegment / 2) return 0;
  if (policy.overlaps) return kModestSegment;
  return std::min(kModestSegment, Allowance(accounts, shortage) -
                                      accounts.PeakWith(shortage.size));
}

// A shared segment may keep its first bytes from use: see Block::Offset. Blocks
// that fill whole pages then need one more, or else segments of their own.
std::size_t WithUnusedStart(std::size_t shared, std::size_t size) {
  if (!unseen_frees_possible || shared <= size || shared % kPage != 0) {
    return shared;
  }
  if (shared / kPage >= tuning::kUnusedStartShare) return shared + kPage;
  return size % kPage == 0 ? size : shared - size;
}

}  // namespace

Growth SegmentStep(const Policy& policy, const Accounts& accounts,
                   const Shortage& shortage, bool frugal) {
  const std::size_t size = shortage.size;
  const Zone zone = shortage.zone;
  const std::size_t least = DriverFootprint(size);
  if (frugal) return {least, zone};
  // Under a page, the driver's unit is that of its smallest allocation.
  if (accounts.left() < kPage) {
    const std::size_t left = RoundDown(accounts.left(), DriverFootprint(1));
    return {std::max(std::min(kPage / 2, left), least), zone};
  }

  const std::size_t spare =
      Minus(accounts.left(), size) / tuning::kRemainingShare;
  if (zone == kSmallZone) {
    // A step goes to one stream, and while that is busy no other can have it.
    const std::size_t share =
        shortage.in_flight != 0
            ? 0
            : accounts.by_zone[zone] / tuning::kSmallStepShare;
    return {RoundUp(std::max(std::min(share, spare), size), kPage), zone};
  }

  std::size_t room = std::min(
      {std::max(RoomForOthers(policy, accounts, shortage),
                RoomForPeers(policy, accounts, shortage)),
       spare, CrowdingOf(policy, accounts, size).LargestSegment(size) - kPage});
  // What a busy stream does not use of a step, the others cannot have.
  if (shortage.in_flight != 0) room = std::min(room, shortage.fragments);
  // Sizes repeat, so a step is in whole blocks.
  const std::size_t shared = WithUnusedStart(room / size * size, size);
  const std::size_t own = RoundDown(
      size + std::min(RoomToGrow(policy, accounts, shortage), spare), kPage);
  return {RoundUp(std::max({size, shared, own}), kPage), zone};
}

}  // namespace cucache::detail
