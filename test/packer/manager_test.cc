#include <array>
#include <list>
#include <sstream>

#include "bench/packer/conflict_trial.h"
#include "cucache/virtual_manager.h"
#include "test/support/catch.h"

namespace user {

struct Layer {
  cucache::VirtualBuffer input;
  cucache::VirtualBuffer output;
};
void AddDependencies(const Layer& layer, cucache::Dependencies& out) {
  out.Add({layer.input, layer.output});
}

}  // namespace user

namespace cucache::test {
namespace {

constexpr std::size_t kKiB = 1024;
constexpr std::size_t kMiB = kKiB * kKiB;

struct Rig {
  explicit Rig(const SimulatorOptions& options = {})
      : simulator(std::make_shared<Simulator>(options)) {}

  std::shared_ptr<Simulator> simulator;
  CuMemoryAllocator allocator{OptionsFor(simulator)};
};

PackStrategy EachStrategy() {
  return GENERATE(PackStrategy::kTrivial, PackStrategy::kZeroOffset,
                  PackStrategy::kOffset);
}

std::size_t RealBytes(const VirtualManager& manager) {
  return manager.GetStats().real_blocks.total_bytes;
}

bool Overlap(const VirtualBuffer& a, const VirtualBuffer& b) {
  const auto x = reinterpret_cast<std::uintptr_t>(a.data());
  const auto y = reinterpret_cast<std::uintptr_t>(b.data());
  return x < y + b.size() && y < x + a.size();
}

bool InLiveBlock(const CuMemoryAllocator& allocator, const VirtualBuffer& b) {
  const auto data = reinterpret_cast<std::uintptr_t>(b.data());
  return std::ranges::any_of(allocator.LiveBlocks(), [&](const auto& block) {
    const auto start = reinterpret_cast<std::uintptr_t>(block.pointer);
    return start <= data && data + b.size() <= start + block.bytes;
  });
}

// Each depends on the last and is larger than all before, so each takes a
// block.
std::vector<VirtualBuffer> GrowingChain(VirtualManager& manager, int count,
                                        std::size_t unit) {
  std::vector<VirtualBuffer> chain;
  chain.push_back(manager.Allocate(unit));
  for (int i = 2; i <= count; ++i) {
    chain.push_back(manager.Allocate(i * unit, chain.back()));
  }
  return chain;
}

void CheckChain(const Rig& rig, const std::vector<VirtualBuffer>& chain) {
  for (std::size_t i = 0; i < chain.size(); ++i) {
    CHECK(InLiveBlock(rig.allocator, chain[i]));
    if (i > 0) CHECK_FALSE(Overlap(chain[i], chain[i - 1]));
  }
}

TEST_CASE("a write never reaches a dependency, in random conflict graphs") {
  const PackStrategy strategy = EachStrategy();
  for (int seed = 0; seed < 15; ++seed) {
    CAPTURE(strategy, seed);
    ConflictTrial trial(strategy, seed);
    const std::string fault = trial.Run();
    CAPTURE(fault);
    REQUIRE(fault.empty());
    CHECK(trial.pairs_checked() > 0);
  }
}

TEST_CASE("trivial gives each buffer its own block") {
  Rig rig;
  VirtualManager manager(rig.allocator, {}, PackStrategy::kTrivial);
  const VirtualBuffer a = manager.Allocate(kKiB);
  const VirtualBuffer b = manager.Allocate(kKiB);
  CHECK(manager.Pack());
  CHECK(rig.allocator.FindBlock(a.data()));
  CHECK(rig.allocator.FindBlock(b.data()));
  CHECK(a.data() != b.data());
}

TEST_CASE("zero-offset takes the smallest block that holds no dependency") {
  Rig rig;
  VirtualManager manager(rig.allocator, {}, PackStrategy::kZeroOffset);
  const VirtualBuffer large = manager.Allocate(8 * kKiB);
  const VirtualBuffer small = manager.Allocate(2 * kKiB, large);
  const VirtualBuffer middle = manager.Allocate(4 * kKiB, {large, small});
  CHECK(manager.Allocate(kKiB).data() == small.data());
  CHECK(manager.Allocate(3 * kKiB).data() == middle.data());
  CHECK(manager.Allocate(kKiB, {small, middle}).data() == large.data());
  const VirtualBuffer guest = manager.Allocate(kKiB, {small, middle});
  const VirtualBuffer other = manager.Allocate(kKiB, {small, middle, guest});
  CHECK(RealBytes(manager) == 15 * kKiB);
}

TEST_CASE("offset puts dependencies side by side in one block") {
  Rig rig;
  VirtualManager manager(rig.allocator);
  const VirtualBuffer large = manager.Allocate(4 * kKiB);
  const VirtualBuffer a = manager.Allocate(100);
  const VirtualBuffer b = manager.Allocate(kKiB, a, 512);
  CHECK(a.data() == large.data());
  CHECK(b.data() == static_cast<char*>(large.data()) + 512);
  CHECK(RealBytes(manager) == 4 * kKiB);
}

TEST_CASE("every form of dependency is honoured") {
  Rig rig;
  VirtualManager manager(rig.allocator);
  user::Layer layer{manager.Allocate(kKiB), manager.Allocate(kKiB)};
  std::vector<VirtualBuffer> buffers;
  buffers.push_back(manager.Allocate(kKiB));
  const VirtualBuffer& a = buffers[0];
  const auto avoids = [&](const Dependencies& dependencies) {
    return !Overlap(manager.Allocate(kKiB, dependencies), a);
  };
  REQUIRE(Overlap(layer.input, a));

  CHECK(avoids(a));
  CHECK(avoids(&a));
  CHECK(avoids(std::cref(a)));
  CHECK(avoids(a.SubRegion(8, 8)));
  CHECK(avoids(static_cast<char*>(a.data()) + 8));
  CHECK(avoids(buffers));
  CHECK(avoids(layer));
  CHECK(avoids(std::list<const user::Layer*>{nullptr, &layer}));
  CHECK(avoids(std::array{std::optional(a.SubRegion(0, 1))}));

  auto* ordinary = static_cast<float*>(rig.allocator.Malloc(kKiB));
  CHECK_FALSE(avoids({}));
  CHECK_FALSE(avoids({ordinary, nullptr, std::vector<float>(3)}));
  CHECK(avoids({ordinary, a}));
  rig.allocator.Free(ordinary);
}

TEST_CASE("a block goes back when its last tenant leaves") {
  Rig rig;
  VirtualBuffer a;
  VirtualBuffer b;
  {
    VirtualManager manager(rig.allocator);
    a = manager.Allocate(kKiB);
    b = manager.Allocate(kKiB);
  }
  a.Reset();
  CHECK(InLiveBlock(rig.allocator, b));
  a = std::move(b);
  CHECK(rig.allocator.LiveBlocks().size() == 1);
  a = VirtualBuffer();
  CHECK(rig.allocator.LiveBlocks().empty());
}

TEST_CASE("a dropped buffer no longer keeps its neighbours apart") {
  Rig rig;
  VirtualManager manager(rig.allocator);
  const VirtualBuffer a = manager.Allocate(kKiB);
  VirtualBuffer b = manager.Allocate(kKiB, a);
  const VirtualBuffer c = manager.Allocate(2 * kKiB, b);
  b.Reset();
  manager.Pack();
  CHECK(RealBytes(manager) == 2 * kKiB);
}

TEST_CASE("a buffer of no size takes no memory") {
  Rig rig;
  VirtualManager manager(rig.allocator, {}, EachStrategy());
  const VirtualBuffer empty = manager.Allocate(0);
  const VirtualBuffer declared = manager.Declare(0, {0, 0}, empty);
  manager.Commit();
  CHECK(manager.Pack());
  CHECK(empty.alive());
  CHECK(empty.data() == nullptr);
  CHECK(declared.data() == nullptr);
  CHECK(RealBytes(manager) == 0);
}

TEST_CASE("regions and listeners follow a buffer through Pack") {
  Rig rig;
  VirtualManager manager(rig.allocator);
  std::vector<VirtualBuffer> chain = GrowingChain(manager, 5, kKiB);
  void* copy = chain[0].data();
  const void* const before = copy;
  chain[0].OnRebind([&](void* data) { copy = data; });
  const VirtualRegion region = chain[0].SubRegion(100, 200).SubRegion(10, 20);
  CHECK(manager.Pack());
  CHECK(RealBytes(manager) == 9 * kKiB);
  CHECK(copy != before);
  CHECK(copy == chain[0].data());
  CHECK(region.data() == static_cast<char*>(copy) + 110);
  CHECK(region.size() == 20);

  CHECK_THROWS_WITH(region.SubRegion(10, 11), Says("does not fit in 20"));
  CHECK_THROWS_AS(chain[0].SubRegion(2, SIZE_MAX), InvalidArgument);
  chain[0].Reset();
  CHECK_THROWS_WITH(region.data(), Says("dead"));
}

TEST_CASE("Pack keeps a layout that it cannot beat") {
  Rig rig;
  VirtualManager manager(rig.allocator);
  // In one block, the alignment would cost padding.
  const VirtualBuffer a = manager.Allocate(256, {}, 4 * kKiB);
  const VirtualBuffer b = manager.Allocate(256, a, 4 * kKiB);
  CHECK(manager.Pack());
  CHECK(RealBytes(manager) == 512);
}

TEST_CASE("Pack is ordered after work in flight, without waiting for it") {
  Rig rig;
  const Stream stream(rig.allocator);
  const Stream other(rig.allocator);
  VirtualManager manager(rig.allocator, stream, EachStrategy());
  const std::vector<VirtualBuffer> chain = GrowingChain(manager, 6, kKiB);
  const auto write = [&](const void* data, std::size_t bytes, const Stream& s) {
    REQUIRE(rig.simulator->Launch(0, s.handle(),
                                  {Simulator::Writes(data, bytes)}) ==
            Status::kSuccess);
  };
  for (const VirtualBuffer& b : chain) write(b.data(), b.size(), stream);
  manager.Pack();
  CHECK(rig.simulator->UnfinishedWork() >= chain.size());
  for (const VirtualBuffer& b : chain) write(b.data(), b.size(), stream);
  // The blocks that it gave up may now serve another stream.
  for (const VirtualBuffer& b : chain) {
    write(rig.allocator.Malloc(b.size(), other), b.size(), other);
  }
  rig.simulator->FinishWork();
  CHECK(rig.simulator->Violations().empty());
}

TEST_CASE("Pack works on a device that is full") {
  SimulatorOptions options;
  options.capacity = 72 * kMiB;
  Rig rig(options);
  CuAllocatorOptions direct = OptionsFor(rig.simulator);
  direct.source = Source::kDirect;
  rig.allocator.SetOptions(direct);
  VirtualManager manager(rig.allocator);
  std::vector<VirtualBuffer> chain = GrowingChain(manager, 8, 2 * kMiB);
  REQUIRE(rig.simulator->HeldBytes() == options.capacity);
  CHECK(manager.Pack());
  CHECK(RealBytes(manager) == 30 * kMiB);
  CheckChain(rig, chain);

  // The block that it empties makes the room for the new plan.
  chain.resize(4);
  rig.allocator.Trim();
  rig.simulator->SetExternalUse(0, 42 * kMiB);
  CHECK(manager.Pack());
  CHECK(RealBytes(manager) == 14 * kMiB);
  CheckChain(rig, chain);

  // Now the new plan does not fit beside the only block.
  chain.resize(2);
  rig.allocator.Trim();
  rig.simulator->SetExternalUse(0, 56 * kMiB);
  bool pressed = false;
  rig.allocator.AddPressureCallback([&](const Pressure&) {
    pressed = true;
    return false;
  });
  const std::size_t before = RealBytes(manager);
  CHECK_FALSE(manager.Pack());
  CHECK_FALSE(pressed);
  CHECK(RealBytes(manager) <= before);
  CheckChain(rig, chain);
}

TEST_CASE("every buffer is usable whichever driver call fails in Pack") {
  const PackStrategy strategy =
      GENERATE(PackStrategy::kZeroOffset, PackStrategy::kOffset);
  const Status status = GENERATE(Status::kOutOfMemory, Status::kUnknown);
  std::uint64_t nth = 1;
  for (;; ++nth) {
    CAPTURE(strategy, status, nth);
    Rig rig;
    VirtualManager manager(rig.allocator, {}, strategy);
    // Too large for what the allocator holds, once the first has left.
    VirtualBuffer first = manager.Allocate(900 * kMiB);
    const auto chain = GrowingChain(manager, 4, 100 * kMiB);
    first.Reset();
    const std::size_t before = RealBytes(manager);
    rig.simulator->FailNthCall(nth, status);
    try {
      manager.Pack();
    } catch (const DriverError& error) {
      CHECK(error.status() == status);
    }
    const bool failed = rig.simulator->InjectedFailures() != 0;
    rig.simulator->ClearFailures();
    CHECK(RealBytes(manager) <= before);
    CheckChain(rig, chain);
    CHECK(manager.Pack());
    CHECK(RealBytes(manager) == 700 * kMiB);
    if (!failed) break;
  }
  CHECK(nth > 1);
}

TEST_CASE("lifetimes take memory once, and never the unpacked total") {
  SimulatorOptions options;
  options.capacity = 16 * kMiB;
  Rig rig(options);
  VirtualManager manager(
      rig.allocator, {},
      GENERATE(PackStrategy::kZeroOffset, PackStrategy::kOffset));
  std::vector<VirtualBuffer> chain;
  chain.reserve(100);
  for (int step = 0; step < 100; ++step) {
    chain.push_back(manager.Declare(4 * kMiB, {step, step + 1}));
  }
  CHECK(manager.Pack());
  CHECK(rig.simulator->DriverCalls() == 0);
  CHECK_THROWS_WITH(chain[0].data(), Says("Commit()"));

  rig.simulator->SetExternalUse(0, 12 * kMiB);
  CHECK_THROWS_AS(manager.Commit(), OutOfMemory);
  CHECK(RealBytes(manager) == 0);
  rig.simulator->SetExternalUse(0, 0);
  manager.Commit();
  CHECK(RealBytes(manager) == 8 * kMiB);
  CHECK(manager.GetStats().lower_bound == 8 * kMiB);
  CheckChain(rig, chain);
}

TEST_CASE("a pressure callback may drop the buffers being committed") {
  SimulatorOptions options;
  options.capacity = 16 * kMiB;
  Rig rig(options);
  VirtualManager manager(rig.allocator);
  VirtualBuffer hog = manager.Allocate(12 * kMiB);
  VirtualBuffer doomed = manager.Declare(4 * kMiB, {0, 1}, hog);
  const VirtualBuffer kept = manager.Declare(4 * kMiB, {1, 2}, hog);
  rig.allocator.AddPressureCallback([&](const Pressure&) {
    const bool freed = hog.alive();
    hog.Reset();
    doomed.Reset();
    return freed;
  });
  manager.Commit();
  CHECK(InLiveBlock(rig.allocator, kept));
  CHECK(manager.GetStats().virtual_buffers.count == 1);
}

TEST_CASE("statistics count real and virtual, and print") {
  Rig rig;
  VirtualManager manager(rig.allocator);
  const VirtualBuffer a = manager.Allocate(1000);
  const VirtualBuffer b = manager.Allocate(1000);
  CHECK_FALSE(manager.GetStats().lower_bound);
  const VirtualBuffer c = manager.Declare(2 * kKiB, {0, 0});
  manager.Commit();
  std::ostringstream text;
  text << manager.GetStats();
  CHECK(text.str() ==
        "virtual buffers: 3, 3.95 KiB in all\n"
        "  1 x 2.00 KiB\n"
        "  2 x 1000 B\n"
        "real blocks: 2, 3.00 KiB in all\n"
        "  1 x 2.00 KiB\n"
        "  1 x 1.00 KiB\n"
        "lower bound: 2.00 KiB\n");
}

TEST_CASE("bad requests are refused, and leave nothing behind") {
  SimulatorOptions options;
  options.devices = 2;
  Rig rig(options);
  const Stream far_stream(rig.allocator, 1);
  VirtualManager manager(rig.allocator);
  VirtualManager near(rig.allocator);
  VirtualManager far(rig.allocator, far_stream);
  const VirtualBuffer good = manager.Allocate(8);
  VirtualBuffer dead = manager.Allocate(8);
  const VirtualRegion region = dead.SubRegion(0, 8);
  const Dependencies named_in_time(dead);
  dead.Reset();

  CHECK_THROWS_WITH(manager.Allocate(8, {good, dead}), Says("is dead"));
  CHECK_THROWS_WITH(manager.Allocate(8, region), Says("is dead"));
  CHECK_THROWS_WITH(manager.Declare(8, {0, 0}, named_in_time), Says("is dead"));
  CHECK_THROWS_WITH(manager.Allocate(8, near.Allocate(8)),
                    Says("another manager"));
  CHECK_THROWS_WITH(manager.Allocate(8, far.Allocate(8)), Says("on device 1"));
  CHECK_THROWS_WITH(manager.Declare(8, {3, 2}), Says("before its first"));
  CHECK_THROWS_WITH(manager.Allocate(8, {}, 768), Says("power of two"));
  CHECK_THROWS_AS(manager.Allocate(SIZE_MAX, good), SizeOverflow);
  CHECK_THROWS_AS(manager.Allocate(kMiB * kMiB, good), OutOfMemory);
  CHECK_THROWS_WITH(VirtualManager(rig.allocator, StreamRef::Synchronous()),
                    Says("one stream"));
  {
    const VirtualBuffer x = manager.Declare(std::size_t{1} << 61, {0, 0});
    const VirtualBuffer y = manager.Declare(std::size_t{1} << 61, {0, 0});
    CHECK_THROWS_AS(manager.Commit(), SizeOverflow);
  }
  CHECK(manager.GetStats().virtual_buffers.count == 1);
  CHECK(manager.Pack());
  CHECK(RealBytes(manager) == 256);
}

}  // namespace
}  // namespace cucache::test
