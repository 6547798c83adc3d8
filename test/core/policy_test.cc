// Each policy by itself, from tables. They hold for any sensible tuning.
#include "policy/policy.h"

#include <deque>

#include "policy/eviction.h"
#include "policy/placement.h"
#include "policy/release.h"
#include "policy/sharing.h"
#include "policy/stitching.h"
#include "test/core/rig.h"

namespace cucache::test {
namespace {

using detail::Accounts;
using detail::Policy;
using detail::Shortage;
namespace tuning = detail::tuning;

Policy PolicyOf(Source source, Prefer prefer = Prefer::kMemory) {
  CuAllocatorOptions options = On(source);
  options.prefer = prefer;
  return detail::PolicyFor(options, MemoryKind::kDevice, source);
}

// A pool of large blocks on a device of 80 GiB, with a factor of 1.25.
Accounts PoolOf(std::size_t in_use, std::size_t peak, std::size_t held,
                std::size_t limit = SIZE_MAX, std::size_t reservation = 0) {
  return {.budget = detail::Budget(1.25, 80 * GiB, limit, reservation),
          .in_use = in_use,
          .peak = peak,
          .obtained = held,
          .held = held,
          .by_zone = {0, held}};
}

TEST_CASE("the options and the kind of memory choose the policy") {
  struct Row {
    const char* source;
    const char* option;
    const char* value;
    MemoryKind kind;
    const char* traits;
  };
  constexpr MemoryKind kDevice = MemoryKind::kDevice;
  for (const Row& row : std::vector<Row>{
           {"segments", "stitch", "1", kDevice, "segments"},
           {"segments", "prefer", "overlap", kDevice, "segments overlaps"},
           {"segments", "keep_to_stream", "1", kDevice, "segments keeps"},
           {"segments", "keep_to_stream", "1", MemoryKind::kPinned, "segments"},
           {"mapped", "stitch", "1", kDevice, "mapped stitches"},
           {"mapped", "stitch", "0", kDevice, "mapped"},
           {"mapped", "stitch", "1", MemoryKind::kPinned, "segments"},
           {"direct", "stitch", "1", kDevice, "direct"},
           {"direct", "stitch", "1", MemoryKind::kManaged, "segments"},
           {"mapped", "cache_memory", "0", kDevice, "direct"},
           {"mapped", "cache_memory", "0", MemoryKind::kPinned, "direct"},
       }) {
    CAPTURE(row.source, row.option, row.value, row.kind);
    CuAllocatorOptions options;
    options.Set("source", row.source);
    options.Set(row.option, row.value);
    const Policy policy = detail::PolicyFor(
        options, row.kind, detail::SourceFor(options, row.kind));
    std::string traits = Name(policy.source);
    for (const auto& [has, name] : {std::pair{policy.stitches, " stitches"},
                                    {policy.overlaps, " overlaps"},
                                    {policy.keeps_to_stream, " keeps"}}) {
      if (has) traits += name;
    }
    CHECK(traits == row.traits);
  }
}

TEST_CASE("the excess is how far growth would pass the factor or the limit") {
  struct Row {  // In MiB.
    std::size_t in_use, peak, held, size, in_flight, limit, reservation;
    std::size_t allowance, excess;
  };
  for (const Row& row : std::vector<Row>{
           {0, 0, 0, 400, 0, 9000, 0, 500, 0},
           {400, 800, 800, 200, 0, 9000, 0, 1000, 0},    // An old peak counts.
           {400, 800, 900, 200, 0, 9000, 0, 1000, 100},  // Past the factor.
           {800, 800, 900, 400, 0, 9000, 0, 1500, 0},    // A new peak.
           {400, 800, 900, 200, 60, 9000, 0, 1060, 40},  // Work in flight.
           {400, 800, 900, 200, 0, 9000, 2000, 2000, 0},
           {800, 800, 900, 400, 0, 1200, 0, 1500, 100},  // Past the limit.
           {400, 800, 900, 200, 500, 1000, 0, 1500, 100},
       }) {
    CAPTURE(row.in_use, row.held, row.size, row.in_flight, row.limit);
    const Accounts pool =
        PoolOf(row.in_use * MiB, row.peak * MiB, row.held * MiB,
               row.limit * MiB, row.reservation * MiB);
    const Shortage shortage{.size = row.size * MiB,
                            .in_flight = row.in_flight * MiB};
    CHECK(Allowance(pool, shortage) == row.allowance * MiB);
    CHECK(Excess(pool, shortage, shortage.size) == row.excess * MiB);
  }
}

TEST_CASE("releases at one peak ease the factor, up to twice its room") {
  detail::Budget budget(1.25);
  budget.CountRelease(4 * GiB);
  CHECK(budget.Allowance(4 * GiB) == 5 * GiB);
  budget.CountRelease(4 * GiB);
  CHECK(budget.Allowance(4 * GiB) > 5 * GiB);
  for (int i = 0; i < 100; ++i) budget.CountRelease(4 * GiB);
  CHECK(budget.Allowance(4 * GiB) == 6 * GiB);
  SECTION("until there is a new peak") { budget.CountRelease(5 * GiB); }
  SECTION("or a Trim") { budget.ForgetHistory(); }
  CHECK(budget.Allowance(4 * GiB) == 5 * GiB);
}

TEST_CASE("streams that have just stalled grow instead, while there is room") {
  struct Row {  // In MiB. The pool holds 1,500, and the request is of 100.
    std::size_t in_flight, limit;
    std::uint64_t calls;
    bool grows;
  };
  for (const Row& row : std::vector<Row>{
           {200, 9000, tuning::kStallSpacing - 1, true},
           {200, 9000, tuning::kStallSpacing, false},
           {0, 9000, 0, false},
           {200, 1600, 0, true},
           {200, 1599, 0, false},
       }) {
    CAPTURE(row.in_flight, row.limit, row.calls);
    const Accounts pool =
        PoolOf(500 * MiB, 1000 * MiB, 1500 * MiB, row.limit * MiB);
    CHECK(TooSoonToStall(pool,
                         {.size = 100 * MiB, .in_flight = row.in_flight * MiB},
                         100 * MiB, row.calls) == row.grows);
  }
}

TEST_CASE("a step serves its request, and any more is within the bounds") {
  const Policy policy = PolicyOf(EachSplittingSource());
  int ample_steps = 0;
  for (const std::size_t live : {0 * GiB, 10 * MiB, GiB, 40 * GiB, 78 * GiB}) {
    for (const std::size_t size : {KiB, MiB, 3 * MiB, 50 * MiB, GiB}) {
      for (const std::size_t room : {GiB, 2 * GiB, 100 * GiB}) {
        CAPTURE(policy.maps(), live, size, room);
        const Accounts pool = PoolOf(live, live, live, live + room);
        const Shortage shortage{
            size, size > MiB ? detail::kLargeZone : detail::kSmallZone};
        const auto least = Step(policy, pool, shortage, true);
        const auto ample = Step(policy, pool, shortage, false);
        CHECK(least.bytes >= size);
        CHECK(least.bytes <= DriverFootprint(size));
        CHECK(ample.bytes >= least.bytes);
        CHECK(ample.bytes <= pool.left());
        CHECK(live + ample.bytes <=
              Allowance(pool, shortage) + tuning::kModestSegment);
        CHECK(ample.zone == shortage.zone);
        CHECK(ample.chunk_size % tuning::kPage == 0);
        CHECK((ample.chunk_size != 0) == policy.maps());
        ample_steps += ample.bytes > least.bytes;
      }
    }
  }
  CHECK(ample_steps > 0);
}

TEST_CASE("steps grow with the pool, and shrink as the device fills") {
  const auto step = [](Source source, std::size_t held, std::size_t size) {
    return Step(PolicyOf(source), PoolOf(held, held, held), {size}, false);
  };
  for (const Source source : {Source::kSegments, Source::kMapped}) {
    const std::size_t midway = step(source, 20 * GiB, 4 * MiB).bytes;
    CHECK(step(source, GiB, 4 * MiB).bytes < midway);
    CHECK(step(source, 79 * GiB, 4 * MiB).bytes < midway);
  }
  CHECK(step(Source::kMapped, 75 * GiB, GiB).chunk_size <
        step(Source::kMapped, GiB, GiB).chunk_size);
}

TEST_CASE("a segment is whole blocks, less the ends that are free already") {
  const Policy policy = PolicyOf(Source::kSegments);
  const Accounts pool = PoolOf(30 * GiB, 30 * GiB, 30 * GiB);
  const auto step = [&](std::size_t size, std::size_t ends) {
    return Step(policy, pool, {.size = size, .ends = ends}, false).bytes;
  };
  CHECK(step(GiB, 0) == GiB);
  CHECK(step(100 * MiB, 0) > 100 * MiB);
  CHECK(step(100 * MiB, 0) % (100 * MiB) == 0);
  CHECK(step(100 * MiB, GiB) == 100 * MiB);
}

TEST_CASE("with overlap a block has room to grow only on evidence") {
  const Policy policy = PolicyOf(Source::kSegments, Prefer::kOverlap);
  const Accounts pool = PoolOf(0, 2 * GiB, 4 * GiB);
  const auto step = [&](std::size_t outgrown) {
    return Step(policy, pool, {.size = GiB, .outgrown = outgrown}, false).bytes;
  };
  CHECK(step(0) == GiB);
  CHECK(step(2 * GiB) > GiB);
  CHECK(step(50 * GiB) == 2 * GiB);
}

TEST_CASE("a mapped step goes into the hole that was chosen, and no further") {
  const Shortage shortage{
      .size = 100 * MiB, .hole = {GiB, 8 * MiB}, .to_map = 4 * MiB};
  const Policy policy = PolicyOf(Source::kMapped);
  const Accounts pool = PoolOf(20 * GiB, 20 * GiB, 20 * GiB);
  CHECK(Step(policy, pool, shortage, true).bytes == 4 * MiB);
  CHECK(Step(policy, pool, shortage, false).bytes == 8 * MiB);
  CHECK(Step(policy, pool, shortage, false).at == GiB);
}

TEST_CASE("a view is made if it saves memory that the pool cannot spare") {
  using enum detail::Stitching;
  struct Row {  // In MiB. The request is of 100, and the peak 1,000.
    std::size_t held, stitchable, in_flight;
    detail::Stitching stitching;
    bool stitches;
  };
  for (const Row& row : std::vector<Row>{
           {1200, 100, 0, kIfWorthIt, true},
           {1200, 50, 0, kIfWorthIt, true},
           {1200, 1, 0, kIfPossible, false},  // It would save no page.
           {1200, 100, 0, kNever, false},
           {1200, 100, 500, kIfWorthIt, false},
           {900, 100, 0, kIfWorthIt, false},
           {900, 100, 0, kIfPossible, true},
       }) {
    CAPTURE(row.held, row.stitchable, row.in_flight, row.stitching);
    CHECK(ShouldStitch(PoolOf(500 * MiB, 1000 * MiB, row.held * MiB),
                       {.size = 100 * MiB, .in_flight = row.in_flight * MiB},
                       row.stitchable * MiB, row.stitching) == row.stitches);
  }
}

TEST_CASE("a request takes the closest fit") {
  struct Row {                      // In MiB. The request is of 100.
    std::vector<std::size_t> used;  // Spans beside a live block.
    std::vector<std::size_t> whole;
    std::size_t chosen;
  };
  for (const Row& row : std::vector<Row>{
           {{90, 400, 200}, {}, 200},
           {{90}, {90}, 0},
           {{90}, {400, 200}, 200},
           {{101}, {100}, 100},
           {{190}, {200}, 190},
           {{200}, {100}, 100},
           {{4000}, {200}, 200},
       }) {
    CAPTURE(row.used, row.whole);
    detail::Arena arena;
    detail::FreeSpans spans;
    const auto region = [&](std::size_t size) {
      return arena.AddRegion((1 + arena.regions().size()) * 8 * GiB, size * MiB,
                             detail::kLargeZone);
    };
    for (const std::size_t size : row.whole) spans.Add(region(size));
    for (const std::size_t size : row.used) {
      spans.Add(arena.Split(region(size + 2), 2 * MiB));
    }
    const detail::Block* span = detail::ChooseSpan<detail::FreeSpans::kAll>(
        spans, detail::kLargeZone, 100 * MiB, kMinAlignment, SIZE_MAX);
    CHECK((span != nullptr ? span->size : 0) == row.chosen * MiB);
  }
}

TEST_CASE("a crowded device keeps small blocks out of large segments") {
  struct Row {  // The segment is of 1 GiB, wholly free, and of the large zone.
    Source source;
    std::size_t size, peak, limit;
    bool suits;
  };
  for (const Row& row : std::vector<Row>{
           {Source::kSegments, 2 * GiB, GiB, 80 * GiB, false},
           {Source::kSegments, 8 * MiB, GiB, 80 * GiB, true},
           {Source::kSegments, 8 * MiB, 60 * GiB, 80 * GiB, false},
           {Source::kSegments, 256 * MiB, 60 * GiB, 80 * GiB, true},
           {Source::kSegments, 256 * MiB, GiB, GiB, false},
           {Source::kSegments, GiB - MiB, GiB, GiB, true},
           {Source::kMapped, 8 * MiB, GiB, GiB, true},
       }) {
    CAPTURE(Name(row.source), row.size, row.peak, row.limit);
    detail::Arena arena;
    const detail::Want want{
        .size = row.size,
        .crowding = CrowdingOf(PolicyOf(row.source),
                               PoolOf(0, row.peak, row.peak, row.limit))};
    CHECK(want.Suits(*arena.AddRegion(GiB, GiB, detail::kLargeZone)) ==
          row.suits);
  }
}

TEST_CASE("a zone, or a size for whole blocks, narrows what suits") {
  detail::Arena arena;
  const detail::Block& segment = *arena.AddRegion(GiB, GiB, detail::kLargeZone);
  detail::Want small{.size = KiB, .zone = detail::kSmallZone};
  CHECK_FALSE(small.Suits(segment));
  small.any_zone = true;
  CHECK(small.Suits(segment));
  for (const std::size_t size : {GiB - MiB, GiB / 2}) {
    const detail::Want whole{
        .size = size, .whole_up_to = LargestWhole(PoolOf(0, 0, 0), size)};
    CHECK(whole.Suits(segment) == (size > GiB / 2));
    CHECK(whole.BytesOf(segment) == GiB);
  }
}

TEST_CASE("eviction brings a cache within its budget, the bulky blocks first") {
  const Policy policy = PolicyOf(EachSplittingSource());
  const std::size_t peak = 4 * GiB;
  CHECK(CacheBudget(policy, PoolOf(0, peak, peak)) <= 64 * MiB);
  std::deque<detail::Block> blocks;
  detail::MruCache cache;
  const auto put = [&](std::size_t size) {
    detail::Block& block = blocks.emplace_back();
    block.size = size;
    block.bin = static_cast<std::uint16_t>(detail::BinOf(size));
    cache.Put(&block, blocks.size());
  };
  std::vector<const detail::Block*> evicted;
  const auto evict = [&](detail::Block* block) { evicted.push_back(block); };

  for (int i = 0; i < 60; ++i) put(MiB);
  put(64 * MiB);
  CHECK(EvictBulky(cache, 64 * MiB, evict));
  CHECK(evicted == std::vector<const detail::Block*>{&blocks.back()});

  evicted.clear();
  for (int i = 0; i < 10; ++i) put(MiB);
  CHECK_FALSE(EvictBulky(cache, 64 * MiB, evict));
  EvictRound(policy, peak, 64 * MiB, cache, blocks.size(), 1e12, evict);
  CHECK(cache.bytes() < 64 * MiB);
  CHECK(cache.bytes() > 0);
  CHECK(evicted.at(0) == &blocks.front());
}

TEST_CASE("a rate is high while events come too often, and then lapses") {
  struct Row {
    std::uint64_t events, spacing;
    bool high;
  };
  for (const Row& row : std::vector<Row>{
           {4, 0, false},  // The first burst.
           {5, 0, true},
           {1000, 100, false},
           {1000, 90, true},
       }) {
    CAPTURE(row.events, row.spacing);
    detail::Rate rate(100, 4, 500);
    std::uint64_t now = 7;
    for (std::uint64_t i = 0; i < row.events; ++i) {
      rate.Count(now += row.spacing);
    }
    CHECK(rate.High(now + 499) == row.high);
    CHECK_FALSE(rate.High(now + 500));
    rate.Reset();
    CHECK_FALSE(rate.High(now));
  }
}

TEST_CASE("streams share one arena if turns are long, or the pool unsettled") {
  struct Row {
    std::uint64_t turn;
    std::size_t grown_to;
    bool collided, shares;
  };
  constexpr std::size_t kLarge = tuning::kPoolWorthTurns;
  for (const Row& row : std::vector<Row>{
           {tuning::kTurnLength, 0, true, true},
           {1, 0, false, false},
           {1, kLarge - 1, false, false},
           {1, kLarge, false, true},
           {1, kLarge, true, false},
       }) {
    CAPTURE(row.turn, row.grown_to, row.collided);
    detail::Turns turns;
    std::uint64_t now = 0;
    for (std::uint64_t i = 0; i < 4 * tuning::kTurnBurst; ++i) {
      turns.Changed(now += row.turn);
    }
    turns.Grew(now, row.grown_to);
    if (row.collided) turns.Collided(now);
    CHECK(turns.ShareOneArena(now) == row.shares);
    CHECK(turns.ShareOneArena(now + tuning::kTurnMemory));
  }
}

TEST_CASE("deferred frees hold back less than the factor's room, or a page") {
  const std::size_t budget = HeldBackBudget(PoolOf(GiB, 4 * GiB, 4 * GiB));
  CHECK((64 * MiB < budget && budget < GiB));
  CHECK(HeldBackBudget(PoolOf(0, KiB, 2 * MiB)) == 2 * MiB);
}

}  // namespace
}  // namespace cucache::test
