// Seeded random runs of each structure, and of the whole allocator, beside
// plain models.
#include <algorithm>
#include <deque>
#include <limits>
#include <map>
#include <set>

#include "core/arena.h"
#include "core/mru_cache.h"
#include "core/pointer_table.h"
#include "policy/eviction.h"
#include "policy/placement.h"
#include "test/core/rig.h"

namespace cucache::test {
namespace {

using detail::Address;
using detail::BinOf;
using detail::Block;
using detail::RoundUp;

Block* NewBlock(std::deque<Block>& store, Address address, std::size_t size) {
  Block& block = store.emplace_back();
  block.address = address;
  block.size = size;
  block.bin = static_cast<std::uint16_t>(BinOf(size));
  return &block;
}

TEST_CASE("bins rise with size and span at most a sixteenth") {
  CHECK(BinOf(256) == 0);
  for (std::size_t size = 256; size < 8 * KiB; size += 256) {
    REQUIRE(BinOf(size) < BinOf(size + 256));
  }
  for (std::size_t low = 8 * KiB; low < detail::kMaxRequest; low *= 2) {
    for (unsigned i = 0; i < 16; ++i) {
      REQUIRE(BinOf(low + i * (low / 16)) == BinOf(low) + i);
      REQUIRE(BinOf(low + (i + 1) * (low / 16) - 256) == BinOf(low) + i);
    }
    REQUIRE(BinOf(2 * low) == BinOf(low) + 16);
  }
}

TEST_CASE("the MRU cache agrees with a list") {
  Random random(GENERATE(1, 2));
  std::vector<std::size_t> sizes;
  for (int i = 0; i < 20; ++i) {
    sizes.push_back(RoundUp(random.Size(44), 256));
    sizes.push_back(sizes.back() + 256);  // Mostly in the same bin.
  }
  std::deque<Block> store;
  detail::MruCache cache;
  std::vector<Block*> model;  // Newest first.
  int hits = 0;
  for (int step = 0; step < 3000; ++step) {
    const std::size_t size = sizes[random.Below(sizes.size())];
    if (random.Grows(step, model.size())) {
      model.insert(model.begin(), NewBlock(store, 256 * step, size));
      cache.Put(model.front(), step);
    } else if (random.Below(2) == 0) {
      const auto victim = model.begin() + random.Below(model.size());
      cache.Remove(*victim);
      model.erase(victim);
    } else {
      const std::size_t alignment = 256 << random.Below(2);
      const auto newest =
          std::find_if(model.begin(), model.end(),
                       [&](Block* block) { return block->bin == BinOf(size); });
      const bool hit = newest != model.end() && (*newest)->size == size &&
                       (*newest)->address % alignment == 0;
      REQUIRE(cache.FindNewest(size, alignment) == (hit ? *newest : nullptr));
      if (hit) {
        cache.RemoveLazily(*newest);
        model.erase(newest);
      }
      hits += hit;
    }

    std::size_t bytes = 0;
    std::size_t largest = 0;
    unsigned next = detail::kBins;
    for (const Block* block : model) {
      bytes += block->size;
      largest = std::max(largest, block->size);
      if (block->bin >= BinOf(size) && block->bin < next) next = block->bin;
    }
    REQUIRE(cache.bytes() == bytes);
    REQUIRE(cache.Largest() == largest);
    REQUIRE(cache.NextBin(BinOf(size)) == next);
    REQUIRE(cache.SelfCheck(Block::kCached) == model.size());
  }
  CHECK(hits > 100);

  cache.Put(NewBlock(store, 0, 256), 0);
  store.back().size = 512;
  CHECK_THROWS_WITH(cache.SelfCheck(Block::kCached), Says("size's bin"));
}

TEST_CASE("the pointer table agrees with a map as it grows") {
  Random random(3);
  std::deque<Block> store;
  detail::PointerTable table;
  const std::size_t at_first = table.host_bytes();
  std::map<Address, Block*> model;
  for (int step = 0; step < 30000; ++step) {
    // Neighbours, and addresses that differ only in their high bits.
    const Address address = random.Below(10000) << (step % 2 == 0 ? 8 : 30);
    Block*& known = model[address];
    REQUIRE(table.Find(address) == known);
    REQUIRE(table.Find(address + 1) == nullptr);
    if (known != nullptr) {
      table.Remove(known);
      model.erase(address);
    } else {
      known = NewBlock(store, address, 256);
      table.Insert(known);
    }
    REQUIRE(table.count() == model.size());
    if (step % 1000 == 0) table.SelfCheck();
  }
  CHECK(table.host_bytes() > at_first);

  model.begin()->second->state = Block::kFree;
  CHECK_THROWS_WITH(table.SelfCheck(), Says("has no span"));
}

TEST_CASE("the arena's free spans are the gaps between its blocks") {
  Random random(GENERATE(4, 5));
  const detail::Zone zone = GENERATE(detail::kSmallZone, detail::kLargeZone);
  const std::size_t region = zone == detail::kSmallZone ? MiB : 64 * MiB;
  constexpr std::size_t kRegions = 3;
  detail::Arena arena;
  detail::FreeSpans spans;
  // The regions touch, and each end is a block of no bytes in the model.
  std::set<std::pair<Address, Address>> model{{GiB, GiB}};
  for (Address start = GiB; model.size() <= kRegions; start += region) {
    arena.Merge(spans, arena.AddRegion(start, region, zone), 0);
    model.emplace(start + region, start + region);
  }
  const auto gaps = [&] {
    std::map<Address, Address> found;
    Address from = GiB;
    for (const auto& [start, end] : model) {
      REQUIRE(start >= from);
      if (start > from) found[from] = start;
      from = end;
    }
    return found;
  };

  std::vector<Block*> taken;
  int refusals = 0;
  for (int step = 0; step < 1500; ++step) {
    const std::map<Address, Address> expected = gaps();
    std::map<Address, Address> listed;
    for (const Block* span : spans.List()) listed[span->address] = span->end();
    REQUIRE(listed == expected);
    REQUIRE(spans.SelfCheck() == expected.size());
    arena.SelfCheck();

    if (!random.Grows(step, taken.size())) {
      Block* block = random.Draw(taken);
      model.erase({block->address, block->end()});
      const std::uint64_t stamp = random.Below(1000);
      std::uint64_t latest = stamp;
      for (const Block* side : {block->left, block->right}) {
        if (spans.Has(side)) latest = std::max(latest, side->stamp);
      }
      REQUIRE(arena.Merge(spans, block, stamp)->stamp == latest);
      continue;
    }
    const std::size_t size = RoundUp(
        zone == detail::kSmallZone ? random.Size(20) : MiB + random.Size(26),
        256);
    const std::size_t alignment = 256 << random.Below(8);
    Block* best = detail::ChooseSpan<detail::FreeSpans::kAll>(
        spans, zone, size, alignment, SIZE_MAX);
    REQUIRE((best != nullptr) ==
            std::any_of(expected.begin(), expected.end(), [&](const auto& gap) {
              return RoundUp(gap.first, alignment) + size <= gap.second;
            }));
    refusals += best == nullptr;
    Block* span = step % 2 == 0 ? best
                                : detail::ChooseSpan<1>(spans, zone, size,
                                                        alignment, SIZE_MAX);
    if (span == nullptr) continue;
    Block* block = taken.emplace_back(
        arena.Cut(spans, span, span->Padding(alignment), size));
    REQUIRE(block->size == size);
    REQUIRE(block->address % alignment == 0);
    model.emplace(block->address, block->end());
  }
  CHECK(refusals > 0);

  for (Block* block : taken) arena.Merge(spans, block, 0);
  CHECK(spans.SelfCheck() == kRegions);
  CHECK(spans.bytes() == kRegions * region);
  spans.List().front()->size -= 256;
  CHECK_THROWS_WITH(arena.SelfCheck(), Says("fill their region"));
}

TEST_CASE("EvictFrom takes the greatest size x age first") {
  Random random(GENERATE(6, 7, 8));
  std::deque<Block> store;
  detail::MruCache cache;
  std::multiset<std::size_t> scores;
  constexpr std::uint64_t kNow = 500;
  const auto score = [](const Block* block) {
    return block->size * (kNow + 1 - block->freed_at);
  };
  for (std::uint64_t now = 1; now <= kNow; ++now) {
    // One size to a bin, where the rule is exact.
    const std::size_t size = (16 + random.Below(16)) << (8 + random.Below(6));
    cache.Put(NewBlock(store, 0, size), now);
    scores.insert(score(&store.back()));
  }
  const double share = GENERATE(1.0, 0.25);
  for (double bar = std::numeric_limits<double>::max(); !scores.empty();) {
    std::multiset<std::size_t> evicted;
    const double best = EvictFrom(
        cache, kNow, bar, [&](Block* block) { evicted.insert(score(block)); });
    std::multiset<std::size_t> due;
    while (!scores.empty() && static_cast<double>(*scores.rbegin()) >= bar) {
      due.insert(scores.extract(std::prev(scores.end())));
    }
    REQUIRE(evicted == due);
    REQUIRE(best == static_cast<double>(scores.empty() ? 0 : *scores.rbegin()));
    REQUIRE(cache.SelfCheck(Block::kCached) == scores.size());
    bar = best * share;
  }
}

TEST_CASE("direct evicts by size x age and never passes memory_factor") {
  CuAllocatorOptions options = On(Source::kDirect);
  options.memory_factor = GENERATE(1.0, 1.1, 1.5);
  CAPTURE(options.memory_factor);
  Rig rig(options);
  Random random(9);
  std::map<void*, std::size_t> sizes;
  std::map<void*, std::size_t> freed_at;  // Of the cached blocks.
  std::vector<void*> live;
  std::size_t frees = 0;
  int contests = 0;
  for (int step = 0; step < 4000; ++step) {
    if (!random.Grows(step, live.size())) {
      void* block = random.Draw(live);
      rig->Free(block);
      freed_at[block] = ++frees;
      continue;
    }
    // One size to a bin, and none that the driver rounds. They drift, so that
    // the cache fills with sizes that are no longer wanted.
    const std::size_t size = (16 + random.Below(16))
                             << (9 + (step / 500 + random.Below(3)) % 7);
    const std::uint64_t hits = rig.stats().hits;
    void* block = live.emplace_back(rig->Malloc(size));
    const CuAllocatorStats stats = rig.stats();
    REQUIRE(static_cast<double>(rig.sim->PeakHeldBytes()) <=
            options.memory_factor *
                static_cast<double>(stats.peak_in_use_bytes));
    if (stats.hits > hits) {
      REQUIRE(freed_at.erase(block) == 1);
      REQUIRE(sizes.at(block) >= size);
      REQUIRE(sizes.at(block) <= size + size / 4);
      continue;
    }

    std::set<void*> cached;
    for (const BlockInfo& info : rig->Blocks()) {
      if (info.state == BlockInfo::State::kCached) cached.insert(info.pointer);
    }
    std::size_t best_kept = 0;
    std::size_t worst_evicted = SIZE_MAX;
    std::erase_if(freed_at, [&](const auto& entry) {
      const std::size_t score =
          sizes.at(entry.first) * (frees + 1 - entry.second);
      const bool kept = cached.contains(entry.first);
      if (kept) best_kept = std::max(best_kept, score);
      if (!kept) worst_evicted = std::min(worst_evicted, score);
      return !kept;
    });
    REQUIRE(worst_evicted >= best_kept);
    contests += best_kept != 0 && worst_evicted != SIZE_MAX;
    sizes[block] = size;
  }
  CHECK(contests > 10);
}

// What a user can know of an allocator from the calls alone.
class KnownBlocks {
 public:
  void Add(void* pointer, std::size_t bytes) {
    const auto [entry, fresh] = live_.emplace(AddressOf(pointer), bytes);
    REQUIRE(fresh);
    if (const auto next = std::next(entry); next != live_.end()) {
      REQUIRE(entry->first + bytes <= next->first);
    }
    if (entry != live_.begin()) {
      const auto& [start, size] = *std::prev(entry);
      REQUIRE(start + size <= entry->first);
    }
    *static_cast<std::size_t*>(pointer) = bytes;
    in_use_ += bytes;
    peak_ = std::max(peak_, in_use_);
    ++mallocs_;
  }

  void Remove(void* pointer) {
    const std::size_t bytes = live_.extract(AddressOf(pointer)).mapped();
    REQUIRE(*static_cast<std::size_t*>(pointer) == bytes);
    in_use_ -= bytes;
  }

  void Audit(const Rig<>& rig) const {
    rig->SelfCheck();
    const CuAllocatorStats stats = rig.stats();
    REQUIRE(stats.in_use_bytes == in_use_);
    REQUIRE(stats.peak_in_use_bytes == peak_);
    REQUIRE(stats.live_blocks == live_.size());
    REQUIRE(stats.malloc_calls == mallocs_);
    REQUIRE(stats.free_calls == mallocs_ - live_.size());
    REQUIRE(stats.held_bytes == rig.sim->HeldBytes());
    REQUIRE(stats.driver_calls == rig.sim->DriverCalls());
    const std::size_t counted = in_use_ + stats.cached_bytes + stats.free_bytes;
    REQUIRE(counted <= stats.held_bytes);
    if (stats.source != Source::kDirect) {
      // The driver rounds a segment under 1 MiB by at most 256 bytes.
      REQUIRE(stats.held_bytes - counted <= 256 * rig.sim->LiveAllocations());
    }
    std::map<Address, std::size_t> listed;
    for (const BlockInfo& block : rig->LiveBlocks()) {
      listed[AddressOf(block.pointer)] = block.bytes;
    }
    REQUIRE(listed == live_);
  }

 private:
  std::map<Address, std::size_t> live_;
  std::size_t in_use_ = 0;
  std::size_t peak_ = 0;
  std::size_t mallocs_ = 0;
};

TEST_CASE("random calls keep blocks apart and the accounts right") {
  CuAllocatorOptions options = On(EachSource());
  options.limit = GENERATE(as<std::size_t>(), 0, 96 * MiB, 33 * MiB + 777);
  const int seed = GENERATE(10, 11);
  CAPTURE(Name(options.source), options.limit, seed);
  Rig rig(options);
  REQUIRE(rig->PitchAlignment() == 512);
  Random random(seed);
  KnownBlocks known;
  std::vector<void*> live;
  Request request;
  int refusals = 0;
  for (int step = 0; step < 3000; ++step) {
    if (step % 25 == 0) known.Audit(rig);
    if (random.Below(500) == 0) rig->Trim(random.Size(27));
    if (!random.Grows(step, live.size())) {
      void* block = random.Draw(live);
      known.Remove(block);
      rig->Free(block);
      continue;
    }
    if (step == 0 || random.Below(3) != 0) {  // Otherwise the same again.
      request.rows = random.Below(4) == 0 ? random.Size(9) : 1;
      request.bytes = random.Size(request.rows > 1 ? 15 : 25);
      request.alignment = random.Below(8) == 0 ? 1 << random.Below(24) : 0;
    }
    const std::size_t unit = request.rows > 1 ? 512 : 1;
    std::size_t pitch = 0;
    try {
      live.push_back(rig->Allocate(request, &pitch));
    } catch (const OutOfMemory&) {
      ++refusals;
      continue;
    }
    REQUIRE(pitch == RoundUp(request.bytes, unit));
    REQUIRE(AddressOf(live.back()) %
                std::max({request.alignment, unit, kMinAlignment}) ==
            0);
    const std::size_t bytes = pitch * request.rows;
    known.Add(live.back(), RoundUp(bytes, 256));
    // A block that is not all inside memory from the driver is a violation.
    rig.sim->Launch(0, nullptr, {Simulator::Writes(live.back(), bytes)});
  }
  CHECK((refusals > 0) == (options.limit != 0));
  CHECK(rig.stats().peak_held_bytes == rig.sim->PeakHeldBytes());
  if (options.limit != 0) CHECK(rig.sim->PeakHeldBytes() <= options.limit);

  for (void* block : live) known.Remove(block);
  rig.Free(live);
  rig->Trim();
  known.Audit(rig);
  CHECK(rig.sim->HeldBytes() == 0);
}

}  // namespace
}  // namespace cucache::test
