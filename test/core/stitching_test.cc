// Chunks, and the search for views over them, beside plain models.
#include "policy/stitching.h"

#include <algorithm>
#include <set>

#include "core/chunks.h"
#include "test/core/rig.h"

namespace cucache::test {
namespace {

using detail::Address;
using detail::Range;

// The models' unit. A chunk is a multiple of four cells.
constexpr std::size_t kCell = MiB / 2;
constexpr Address kBase = GiB;

std::pair<Address, std::size_t> AsPair(Range range) {
  return {range.address, range.size};
}

// Reserved addresses, to be filled from the start.
struct Reservation {
  explicit Reservation(std::size_t size) {
    chunks.AddHole(arena.AddRegion(kBase, size, detail::kLargeZone));
  }

  detail::Arena arena;
  detail::Chunks chunks;
};

TEST_CASE("chunks fill a hole, and are found by address and by range") {
  Reservation reserved(64 * MiB);
  const detail::Chunks& chunks = reserved.chunks;
  reserved.chunks.Fill(reserved.arena, {kBase, 20 * MiB}, 8 * MiB);
  const auto range = [](std::size_t from, std::size_t to) {
    return Range{kBase + from * MiB, (to - from) * MiB};
  };
  CHECK(chunks.At(kBase - 1).size == 0);
  CHECK(AsPair(chunks.At(kBase + 8 * MiB - 1)) == AsPair(range(0, 8)));
  CHECK(AsPair(chunks.At(kBase + 16 * MiB)) == AsPair(range(16, 20)));
  CHECK(chunks.At(kBase + 20 * MiB).size == 0);
  CHECK(AsPair(chunks.holes().at(kBase + 20 * MiB)->range()) ==
        AsPair(range(20, 64)));

  CHECK(AsPair(chunks.Within(range(0, 20))) == AsPair(range(0, 20)));
  CHECK(AsPair(chunks.Within(range(1, 19))) == AsPair(range(8, 16)));
  CHECK(chunks.Within(range(1, 15)).size == 0);
  CHECK(AsPair(chunks.Within(range(0, 20), 5 * MiB)) == AsPair(range(8, 20)));
  CHECK(AsPair(chunks.Within(range(0, 20), SIZE_MAX, 11 * MiB)) ==
        AsPair(range(16, 20)));
}

TEST_CASE("emptied chunks join the holes on either side, in any order") {
  std::array order{0U, 1U, 2U, 3U};
  do {
    CAPTURE(order);
    Reservation reserved(40 * MiB);
    auto& [arena, chunks] = reserved;
    std::vector<detail::Block*> blocks;
    for (Address at = kBase; blocks.size() < order.size(); at += 8 * MiB) {
      blocks.push_back(chunks.Fill(arena, {at, 8 * MiB}, 4 * MiB));
    }
    std::string map = "#### ";
    for (const unsigned index : order) {
      chunks.Empty(arena, blocks[index]);
      arena.SelfCheck();
      map[index] = ' ';
      std::size_t holes = 0;
      for (std::size_t i = 0; i < map.size(); ++i) {
        const bool empty = map[i] == ' ';
        holes += empty && (i == 0 || map[i - 1] != ' ');
        CHECK((chunks.At(kBase + (8 * i + 5) * MiB).size == 0) == empty);
      }
      CHECK(chunks.holes().size() == holes);
    }
    CHECK(chunks.holes().at(kBase)->size == 40 * MiB);
  } while (std::next_permutation(order.begin(), order.end()));
}

// A dozen chunks of random sizes, with random stretches of them free.
struct Scattered : Reservation {
  explicit Scattered(Random& random) : Reservation(GiB) {
    Address end = kBase;
    while (all.size() < 12) {
      const Range chunk{end, (1 + random.Below(3)) * 4 * kCell};
      chunks.Fill(arena, chunk, chunk.size);
      end = all.emplace_back(chunk).end();
    }
    for (Address at = kBase + random.Below(2) * kCell; at < end;) {
      const Range range{at, std::min((1 + random.Below(20)) * kCell, end - at)};
      at = free.emplace_back(range).end() + (1 + random.Below(6)) * kCell;
    }
  }

  bool IsFree(Address cell) const {
    return std::any_of(free.begin(), free.end(), [&](Range range) {
      return range.address <= cell && cell < range.end();
    });
  }

  // The first offset in a view of `runs` at which a block is wholly free.
  std::optional<std::size_t> Find(const std::vector<Range>& runs,
                                  std::size_t size,
                                  std::size_t alignment) const {
    std::string cells;
    for (const Range& run : runs) {
      for (Address at = run.address; at < run.end(); at += kCell) {
        cells += IsFree(at) ? ' ' : '#';
      }
    }
    for (std::size_t at = 0; at + size <= cells.size() * kCell;
         at += alignment) {
      if (cells.substr(at / kCell, size / kCell).find('#') ==
          std::string::npos) {
        return at;
      }
    }
    return std::nullopt;
  }

  std::size_t Longest() const {
    std::size_t longest = 0;
    for (const Range& range : free) longest = std::max(longest, range.size);
    return longest;
  }

  std::vector<Range> all;
  std::vector<Range> free;
};

TEST_CASE("FindInView gives the first place at which every byte is free") {
  Random random(10);
  int found = 0;
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    CAPTURE(round);
    const Scattered memory(random);
    std::vector<Range> chunks = memory.all;
    std::vector<Range> runs(2 + random.Below(10));
    for (Range& run : runs) run = random.Draw(chunks);
    // What one free range could hold is never looked for in a view.
    const std::size_t size = memory.Longest() + (1 + random.Below(6)) * kCell;
    const std::size_t alignment = kCell << random.Below(3);
    const auto offset = detail::FindInView(runs, memory.free, size, alignment);
    REQUIRE(offset.value_or(SIZE_MAX) ==
            memory.Find(runs, size, alignment).value_or(SIZE_MAX));
    ++(offset ? found : refused);
  }
  CHECK(found > 100);
  CHECK(refused > 100);
}

TEST_CASE("PlanView joins whole chunks, each once, to hold what it says") {
  Random random(11);
  int enough = 0;
  int lacking = 0;
  for (int round = 0; round < 1000; ++round) {
    CAPTURE(round);
    const Scattered memory(random);
    const std::size_t size = memory.Longest() + (1 + random.Below(60)) * kCell;
    const std::size_t alignment = kCell << random.Below(3);
    const auto plan = PlanView(memory.chunks, memory.free, size, alignment);

    std::set<Address> used;
    for (const Range& run : plan.runs) {
      Address at = run.address;
      for (; at < run.end(); at = memory.chunks.At(at).end()) {
        REQUIRE(memory.chunks.At(at).address == at);
        REQUIRE(used.insert(at).second);
      }
      REQUIRE(at == run.end());
    }
    REQUIRE(memory.Find(plan.runs, plan.bytes, alignment).has_value());
    if (plan.bytes >= size) {
      ++enough;
      REQUIRE(FindInView(plan.runs, memory.free, size, alignment).has_value());
      continue;
    }
    ++lacking;
    for (const Range& chunk : memory.all) {
      const bool free = memory.Find({chunk}, chunk.size, kCell).has_value();
      REQUIRE((!free || used.contains(chunk.address)));
    }
  }
  CHECK(enough > 100);
  CHECK(lacking > 100);
}

}  // namespace
}  // namespace cucache::test
