// Every number that steers the allocator, with its reason. Any of them may be
// changed without harm to safety; test/footprint and tools/race show the cost.
//
// "The peak" is the most bytes that have been in use since the last Trim, and a
// name that ends in Share is a divisor: 64 means a sixty-fourth.
#pragma once

#include <cstdint>

#include "core/block.h"

namespace cucache::detail::tuning {

// The unit in which the driver gives out large allocations.
inline constexpr std::size_t kPage = 2 * kMiB;

// ---- Eviction ----

// A cache that keeps everything scatters long-lived blocks through the arena,
// so at a miss it is cut to this share of the peak.
inline constexpr std::size_t kCacheShare = 64;
// A block over this share of the cache's budget goes first, whatever its age.
inline constexpr std::size_t kBulkyShare = 4;
// A round of eviction leaves this share of the budget, so that rounds are rare.
inline constexpr std::size_t kKeptShare = 2;
// Each pass of a round lowers its bar on size x age by this factor. A lower one
// is closer to Kaldi's exact order, and takes more passes.
inline constexpr double kBarFall = 4;

// ---- Placement ----

// Requests up to this size are of the small zone. In a pool that stitches they
// are also at most this share of the peak.
inline constexpr std::size_t kSmallRequest = kMiB;
inline constexpr std::size_t kSmallRequestShare = 8192;
// How many blocks of a bin `direct` tries, since its alternative is a driver
// call.
inline constexpr int kNearDepth = 64;
// How many spans of a bin a miss compares for the closest fit.
inline constexpr int kFitDepth = 8;
// The same in a refill.
inline constexpr int kSearchDepth = 32;
// How many of a lane's largest spans a refill tries to join with other lanes'.
inline constexpr int kJoinCandidates = 32;
// A block that cannot be cut may be this much larger than its request.
inline constexpr double kMostSlack = 0.25;
// See Crowding. Its spread applies once the peak is this much of the device.
inline constexpr double kCrowded = 0.3;
inline constexpr std::size_t kCrowdedSpread = 16;
// What may be left over is this share of what the peak leaves of the device.
inline constexpr std::size_t kStrandedShare = 4;

// ---- Growth of `segments` ----

// A segment is this share of what its zone holds, which keeps the number of
// driver calls logarithmic. It is less where nothing can be released.
inline constexpr std::size_t kLargeStepShare = 10;
inline constexpr std::size_t kOverlapStepShare = 64;
inline constexpr std::size_t kSmallStepShare = 32;
// It is at most this share of the device, and so is what a load strands.
inline constexpr std::size_t kLargestStepShare = 100;
// The segment that blocks of up to half its size share.
inline constexpr std::size_t kModestSegment = 10 * kPage;
// The unused end of a segment is what makes a nearly full device fail, so a
// step takes at most this share of what is left.
inline constexpr std::size_t kRemainingShare = 8;
// A page that only keeps blocks off a segment's start is at most this share of
// it.
inline constexpr std::size_t kUnusedStartShare = 64;
// A graph that has outgrown its free memory takes as much again, up to this
// many times the request.
inline constexpr double kGraphRoom = 2;
// With prefer=overlap, a block has room to double once outgrown segments add up
// to this many peaks. One that is short by under the share is not outgrown.
inline constexpr double kOutgrownPeaks = 4;
inline constexpr std::size_t kOutgrownShare = 64;

// ---- Growth of `mapped` ----

struct Mapped {
  // In place of kCacheShare. With stitching little free memory is lost between
  // blocks, so the cache is most of the waste.
  std::size_t cache_share;
  // A step is this share of what is held, or of what the pool has grown by in
  // its present climb if that is more. A climb ends when the bytes in use fall
  // below `dip` times the peak.
  std::size_t step_share;
  std::size_t climb_share;
  double dip;
  // Up to this multiple of the peak, growth is preferred to a view. A step
  // keeps to it too.
  double grow_within;
  // A chunk that has one live byte can be neither returned nor stitched whole.
  // So it is at most this share of what is held, or of its step; 0 is no bound.
  std::size_t chunk_share;
  std::size_t chunk_step_share;
};
inline constexpr Mapped kUsual{
    .cache_share = 700,
    .step_share = 100,
    .climb_share = 20,
    .dip = 0.75,
    .grow_within = 1.04,
    .chunk_share = 0,
    .chunk_step_share = 0,
};
// For a memory_factor under kTightFactor: less memory, for twice the calls.
inline constexpr Mapped kTight{
    .cache_share = 4000,
    .step_share = 200,
    .climb_share = 50,
    .dip = 0.9,
    .grow_within = 1.02,
    .chunk_share = 33,
    .chunk_step_share = 8,
};
inline constexpr double kTightFactor = 1.04;
// A step of the small zone is this share of it.
inline constexpr std::size_t kSmallMappedStepShare = 4;
// A pool doubles until it has this much.
inline constexpr std::size_t kDoubleBelow = 64 * kMiB;
// While this much of the device is left, a chunk is at most the first share of
// it. The bound then falls with the cube of what is left, down to the second.
inline constexpr double kRoomyDevice = 0.8;
inline constexpr std::size_t kLargestChunkShare = 512;
inline constexpr std::size_t kSmallestChunkShare = 8192;
// A request is not divided into more chunks than this for that reason.
inline constexpr std::size_t kRequestChunks = 16;

// ---- Views ----

// So many are kept for reuse, and all are searched when no span fits. As many
// again may wait to be unmapped before their work is waited for.
inline constexpr std::size_t kViews = 64;
// One that has not been used for this many calls goes when the next is made.
// Later views have more chunks, so a full set of them would be a creep in
// mappings. Where it fails: a program whose period is longer makes them again.
inline constexpr std::uint64_t kViewLife = 2'000'000;
// Spans under this share of a request are not looked at for its view.
inline constexpr std::size_t kViewPieceShare = 1024;
// A view costs about a millisecond. They are dear once there has been more than
// one in this many calls, after a first burst, and stay so for the third
// number.
inline constexpr std::uint64_t kViewInterval = 10'000;
inline constexpr std::uint64_t kViewBurst = 64;
inline constexpr std::uint64_t kViewMemory = 100'000;
// The pool then takes this many times the room that memory_factor gives.
inline constexpr double kBuyRoom = 4;

// ---- Release ----

// If streams would take a pool past even their work in flight, they stall at
// most once in this many calls, and it grows meanwhile.
inline constexpr std::uint64_t kStallSpacing = 2500;
// After this many releases at one peak, the factor's room has doubled.
inline constexpr int kMostFutile = 8;
// What memory_factor becomes once memory has run short.
inline constexpr double kLoweredFactor = 1.1;

// ---- Sharing between streams; times are in calls of Malloc and Free ----

// Streams may stall on each other this often, in bursts of this many, before
// the pool holds their work in flight on top of memory_factor.
inline constexpr std::uint64_t kStallInterval = 4000;
inline constexpr std::uint64_t kStallBurst = 8;
// It stops doing so this long after the last stall that it spared them.
inline constexpr std::uint64_t kStallMemory = 200'000;
// Passing the arena between streams is always worth it for turns of this
// length, after a first burst of shorter ones. It is tried again this long
// after those.
inline constexpr std::uint64_t kTurnLength = 32;
inline constexpr std::uint64_t kTurnBurst = 32;
inline constexpr std::uint64_t kTurnMemory = 1000;
// For shorter turns it is worth it this long after a pool of this size has
// grown.
inline constexpr std::uint64_t kSettling = 100'000;
inline constexpr std::size_t kPoolWorthTurns = 32 * kMiB;
// A block that one stream passed to another serves no one until its work is
// asked about. That is done once such blocks add up to this share of the peak.
inline constexpr std::size_t kHandedOverShare = 64;
// Deferred frees may hold back this share of the room that memory_factor gives.
inline constexpr double kHeldBackShare = 3.5;
// They may always hold back this much, since a pool holds a page anyway.
inline constexpr std::size_t kLeastHeldBack = kPage;
// A raw stream may be gone when its memory is wanted, so each Free records an
// event, until this many have passed with no other stream asking. If that
// proves wrong it costs a wait for the device, and the pool becomes that much
// warier.
inline constexpr std::int64_t kRawMarks = 256;
inline constexpr std::int64_t kRawMarksGrowth = 32;
// A stream's lists take 41 kB. With more streams than this, those whose work
// has finished give up their memory and their lists.
inline constexpr std::size_t kLanes = 80;

}  // namespace cucache::detail::tuning
