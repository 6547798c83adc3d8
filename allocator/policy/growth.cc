#include "policy/growth.h"

#include <algorithm>

#include "cucache/driver.h"
#include "policy/placement.h"
#include "policy/tuning.h"

namespace cucache::detail {
namespace {

using tuning::kModestSegment;
using tuning::kPage;

// How much a step may add, if it has the choice.
std::size_t Room(const Policy& policy, const Accounts& accounts,
                 const Shortage& shortage) {
  const std::size_t size = shortage.size;
  const std::size_t allowance = Allowance(accounts, shortage);
  std::size_t room = Minus(allowance, accounts.held);
  // If the factor must be passed anyway, exact segments would only add to the
  // waste that has brought the pool there.
  if (room < DriverFootprint(size)) {
    room = std::min(allowance - accounts.PeakWith(size), kModestSegment);
  }
  // What a busy stream does not use of a step, the others cannot have.
  if (shortage.in_flight != 0) room = std::min(room, shortage.fragments);
  // Sizes repeat, so a step that the device limits is in whole blocks.
  const std::size_t blocks = Minus(accounts.capacity(), accounts.held) /
                             tuning::kRemainingShare / size;
  // And a larger segment than this would only be exchanged again.
  const std::size_t uncut = size + MostLeftOver(policy, accounts, size);
  room = std::min({room, RoundUp(blocks * size, kPage), uncut});
  return std::min(std::max(room, kPage), Minus(accounts.limit, accounts.held));
}

Growth SegmentStep(const Accounts& accounts, Zone zone, std::size_t size,
                   std::size_t room) {
  const bool small = zone == kSmallZone;
  const std::size_t share =
      accounts.by_zone[zone] /
      (small ? tuning::kSmallStepShare : tuning::kLargeStepShare);
  const std::size_t company =
      small ? kPage
            : std::min(tuning::kBlocksPerSegment * size, kModestSegment);
  const std::size_t ample = RoundUp(std::max(share, company), kPage);

  std::size_t bytes = std::min(ample, RoundDown(room, kPage));
  if (bytes == 0) {
    // Under a page, the driver's unit is that of its smallest allocation.
    bytes = std::min(kPage / 2, RoundDown(room, DriverFootprint(1)));
  } else if (size == accounts.last_grown_for &&
             (bytes <= kModestSegment || bytes < ample)) {
    // In a run of one size, a remainder too small for another stays empty. That
    // counts where the segment is small or room is short.
    bytes = RoundUp(bytes / size * size, kPage);
  }
  return {std::max(bytes, DriverFootprint(size)), zone};
}

// A step is one chunk, unless that would be too large to be of use.
std::size_t ChunkSize(const Accounts& accounts, std::size_t bytes) {
  const std::size_t held = accounts.held + bytes;
  const std::size_t capacity = accounts.capacity();
  const double left =
      std::min(1.0, static_cast<double>(Minus(capacity, accounts.held)) /
                        (tuning::kRoomyDevice * static_cast<double>(capacity)));
  std::size_t most =
      std::max(Scale(capacity / tuning::kLargestChunkShare, left * left * left),
               capacity / tuning::kSmallestChunkShare);
  if (const tuning::Mapped& tuned = MappedTuning(accounts.factor);
      tuned.chunk_share != 0) {
    most = std::min(most, std::max(held / tuned.chunk_share,
                                   bytes / tuned.chunk_step_share));
  }
  const std::size_t chunks =
      1 + (bytes - 1) / std::max(RoundDown(most, kPage), kPage);
  return RoundUp(1 + (bytes - 1) / chunks, kPage);
}

Growth MappedStep(const Accounts& accounts, Zone zone, const Shortage& shortage,
                  std::size_t room) {
  const tuning::Mapped& tuned = MappedTuning(accounts.factor);
  const std::size_t held = accounts.held;
  const std::size_t most =
      Scale(accounts.PeakWith(shortage.size), tuned.step_within) +
      shortage.in_flight;
  std::size_t ample =
      std::min(std::max(held / tuned.step_share,
                        Minus(held, accounts.before_climb) / tuned.climb_share),
               Minus(most, held));
  if (held < tuning::kDoubleBelow) {
    ample = std::min(held, tuning::kDoubleBelow - held);
  }
  if (zone == kSmallZone) ample = 0;

  std::size_t bytes =
      std::max(shortage.to_map, RoundDown(std::min(ample, room), kPage));
  if (shortage.hole.size != 0) bytes = std::min(bytes, shortage.hole.size);
  return {bytes, zone, ChunkSize(accounts, bytes), shortage.hole.address};
}

// What a segment should have to spare beyond the request, if the device allows.
std::size_t RoomToSpare(const Policy& policy, const Accounts& accounts,
                        const Shortage& shortage) {
  const std::size_t size = shortage.size;
  if (shortage.for_graph) {
    return std::min(Scale(size, tuning::kGraphRoom), shortage.fragments);
  }
  // Where no segment can be released, a tensor that keeps growing leaves a
  // trail of them. Room for the next size keeps the trail short.
  if (policy.overlaps) {
    const bool trailing = accounts.held + size >
                          Scale(accounts.PeakWith(size), tuning::kTrailAbove);
    return trailing
               ? std::min(Scale(size, tuning::kOverlapRoom), shortage.fragments)
               : 0;
  }
  // Busy streams would soon need the segments that were released for being too
  // small. As one segment, that memory suits them all.
  if (shortage.in_flight == 0 || policy.ZoneOf(size) == kSmallZone) return 0;
  const std::size_t room = Minus(Allowance(accounts, shortage), accounts.held);
  return Minus(std::min(accounts.returned, room), size);
}

Growth Step(const Policy& policy, const Accounts& accounts,
            const Shortage& shortage, std::size_t room) {
  const Zone zone = policy.ZoneOf(shortage.size);
  if (!policy.splits) return {DriverFootprint(shortage.size), zone};
  // Only a segment can be smaller than a page.
  const bool under_a_page = shortage.hole.size == 0 && room < kPage &&
                            DriverFootprint(shortage.size) < kPage;
  return policy.maps && !under_a_page
             ? MappedStep(accounts, zone, shortage, room)
             : SegmentStep(accounts, zone, shortage.size, room);
}

}  // namespace

std::size_t Allowance(const Accounts& accounts, const Shortage& shortage) {
  const std::size_t peak = accounts.PeakWith(shortage.size);
  return std::max(Scale(peak, accounts.factor) + shortage.in_flight,
                  accounts.reservation);
}

Growth LeastGrowth(const Policy& policy, const Accounts& accounts,
                   const Shortage& shortage) {
  return Step(policy, accounts, shortage, 0);
}

Growth AmpleGrowth(const Policy& policy, const Accounts& accounts,
                   const Shortage& shortage) {
  Growth growth =
      Step(policy, accounts, shortage, Room(policy, accounts, shortage));
  if (!policy.splits || policy.maps) return growth;
  const std::size_t spare =
      std::min(RoomToSpare(policy, accounts, shortage),
               Minus(accounts.capacity(), accounts.held + shortage.size) /
                   tuning::kRemainingShare);
  growth.bytes =
      std::max(growth.bytes, RoundDown(shortage.size + spare, kPage));
  return growth;
}

}  // namespace cucache::detail
