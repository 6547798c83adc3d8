// What fits with cudaMalloc fits here. test/footprint has the longer loads.
#include "cucache/cucache.h"
#include "test/core/rig.h"

namespace cucache::test {
namespace {

using Call = Simulator::Call;

SimulatorOptions Plain(std::size_t capacity) {
  return {.capacity = capacity, .checked = false, .junk_bytes = 0};
}

TEST_CASE("blocks that are never freed need at most 2% more than cudaMalloc") {
  const Source source = EachSplittingSource();
  const Prefer prefer = GENERATE(Prefer::kMemory, Prefer::kOverlap);
  for (int seed = 0; seed < 40; ++seed) {
    CAPTURE(Name(source), Name(prefer), seed);
    Random random(seed);
    // Runs of one size or of mixed sizes, from 64 KiB up.
    const std::size_t least_total = (2 * GiB) << random.Below(5);
    std::vector<std::size_t> sizes;
    std::size_t need = 0;
    while (need < least_total) {
      const std::size_t bits = 17 + random.Below(13);
      const bool equal = random.Below(2) == 0;
      for (std::size_t i = 0, run = 1 + random.Below(40); i < run; ++i) {
        sizes.push_back(equal && i > 0
                            ? sizes.back()
                            : (1U << bits) + random.Below(1U << bits));
        need += DriverFootprint(sizes.back());
      }
    }
    CuAllocatorOptions options = On(source);
    options.prefer = prefer;
    Rig rig(options, Plain(need + need / 50));
    for (const std::size_t size : sizes) rig->Malloc(size);
    CHECK(rig.stats().live_blocks == sizes.size());
  }
}

TEST_CASE("equal blocks fill the device") {
  const std::size_t size = GENERATE(100, 400, 1024, 1500, 4096) * MiB;
  Rig rig(On(EachSplittingSource()), Plain(80 * GiB));
  CHECK_NOTHROW(rig.Take(80 * GiB / size - (size < GiB ? 1 : 0), size));
}

TEST_CASE("a tiny block that has come and gone leaves the whole cap") {
  const MemoryKind kind = GENERATE(MemoryKind::kPinned, MemoryKind::kDevice);
  CuAllocatorOptions options;
  options.limit = options.pinned_limit = 64 * MiB;
  options.prefer = GENERATE(Prefer::kMemory, Prefer::kOverlap);
  options.initial_reservation = MiB;
  Rig rig(options, Plain(GiB));
  const StreamRef order =
      GENERATE(StreamRef::ThreadDefault(), StreamRef::Deferred());
  rig->Free(rig->Allocate({1000, 1, 0, kind, -1, order}), order);
  const std::size_t size = kind == MemoryKind::kPinned ? MiB : 8 * MiB;
  for (std::size_t total = 0; total < 64 * MiB; total += size) {
    rig->Allocate({size, 1, 0, kind, -1, order});
  }
  CHECK(rig->GetStats(0, kind).in_use_bytes == 64 * MiB);
}

TEST_CASE("a limit that is a share is known before the first block") {
  CuAllocatorOptions options;
  options.Set("limit", "50%");
  Rig rig(options, Plain(80 * GiB));
  CHECK(rig.stats().limit == 40 * GiB);
}

TEST_CASE("small blocks hit within a reservation") {
  CuAllocatorOptions options = On(EachSplittingSource());
  options.initial_reservation = 256 * MiB;
  Rig rig(options);
  rig->Malloc(64 * MiB);
  std::uint64_t hits = 0;
  for (int i = 0; i < 110; ++i) {
    if (i == 10) {
      hits = rig.stats().hits;
      rig.sim->ResetCounts();
    }
    for (const std::size_t size : {4 * KiB, 16 * KiB}) {
      rig->Free(rig->Malloc(size));
    }
  }
  CHECK(rig.stats().hits == hits + 200);
  CHECK(rig.sim->TotalCalls() == 0);
}

TEST_CASE("small lasting blocks do not pin what large ones have left") {
  Rig rig(On(EachSplittingSource()), Plain(80 * GiB));
  const std::size_t size = GENERATE(24, 200) * MiB;
  std::vector<void*> large;
  while (large.size() < 30 * GiB / size) {
    large.push_back(rig->Malloc(size));
    rig->Malloc(512);
  }
  rig.Free(large);
  rig->Trim();
  CHECK(rig.stats().held_bytes <= 8 * MiB);
}

TEST_CASE("Trim waits once, and makes a few calls for each stream") {
  constexpr std::size_t kStreams = 300;
  const bool raw = GENERATE(false, true);
  Rig rig(CuAllocatorOptions{}, {.junk_bytes = 0});
  const std::vector<Stream> streams = rig.NewStreams(kStreams);
  std::vector<std::pair<void*, StreamRef>> blocks;
  for (const Stream& stream : streams) {
    const StreamRef named = raw ? StreamRef(stream.handle()) : stream;
    blocks.emplace_back(rig.TakeAndWrite(8 * MiB, named), named);
  }
  void* one = rig->Malloc(256, StreamRef::Synchronous());
  rig.sim->ResetCounts();
  rig->Free(one, StreamRef::Synchronous());
  CHECK(rig.sim->TotalCalls() < 50);

  for (const auto& [block, stream] : blocks) {
    rig->Free(rig.Write(block, 8 * MiB, stream), stream);
  }
  rig.sim->ResetCounts();
  rig->Trim();
  CHECK(rig.sim->HeldBytes() == 0);
  CHECK(rig.sim->Calls(Call::kSynchronizeDevice) <= 1);
  CHECK(rig.sim->TotalCalls() <= 10 * kStreams);
}

TEST_CASE("the free memory is told with a query or two, and can be had") {
  const InFreeMode in_order(FreeMode::kAsync);
  const auto device = std::make_shared<Simulator>(Plain(2 * GiB));
  CuAllocatorOptions options;
  options.driver = device;
  DefaultAllocator().SetOptions(options);
  std::vector<void*> blocks(4000);
  for (void*& block : blocks) block = Malloc(256 * KiB);
  Free(Malloc(500 * MiB));
  for (std::size_t i = 0; i < blocks.size(); i += 2) {
    Free(std::exchange(blocks[i], nullptr));
  }
  device->ResetCounts();
  std::size_t available = 0;
  CHECK(cucacheMemGetInfo(&available, nullptr) == 0);
  CHECK(device->Calls(Call::kMemoryInfo) <= 2);
  CHECK_FALSE(DefaultAllocator().CanAllocate(available + 2 * MiB));
  CHECK(available > 900 * MiB);
  Free(Malloc(available));
  for (void* block : blocks) Free(block);
  DefaultAllocator().SetOptions({});
}

TEST_CASE("a small scratch block seldom makes a deferred free wait") {
  Rig rig(On(EachSource()));
  for (int i = 0; i < 3000; ++i) rig.Churn(4 * KiB, StreamRef::Deferred());
  CHECK(rig.stats().waits <= 30);
  CHECK(rig.stats().peak_held_bytes <= 4 * MiB);
  CHECK(rig.stats().hits > 1000);
}

TEST_CASE("a streamless Malloc leaves every stall to Free") {
  const StreamRef order =
      GENERATE(StreamRef::Deferred(), StreamRef::Synchronous());
  Rig rig(On(EachSource()), {.junk_bytes = 0});
  const auto stalls = [&] {
    return rig.stats().stalls + rig.sim->Calls(Call::kUnmap);
  };
  Random random(3);
  std::vector<void*> live(8);
  for (std::size_t step = 0; step < 300; ++step) {
    void*& slot = live[random.Below(live.size())];
    rig->Free(slot, order);
    const std::uint64_t before = stalls();
    slot = rig.TakeAndWrite((8 + step + random.Below(64)) * MiB, order);
    REQUIRE(stalls() == before);
  }
  CHECK(rig.stats().peak_held_bytes < 2 * rig.stats().peak_in_use_bytes);
}

}  // namespace
}  // namespace cucache::test
