// Fragmentation, sharing a device, the other kinds of memory, and pressure.
#include <sys/mman.h>

#include <cstring>
#include <random>
#include <thread>

#include "test/hazards/rig.h"

namespace hazards {
namespace {

using cucache::Pressure;
using cucache::PressureStage;

TEST_CASE("Small live blocks do not pin a large freed range", "[memory]") {
  ON_EVERY_SOURCE;
  Rig rig(options, {.capacity = 16 * kGiB});
  const User user(*rig, Form::kPerThread);
  user.Churn(*rig, 11 * kGiB);
  for (int i = 0; i < 30; ++i) rig->Malloc(16 * kMiB);
  user.Churn(*rig, 11 * kGiB);
  CHECK(rig.sim.PeakHeldBytes() < 12 * kGiB);
}

TEST_CASE("A segment is exchanged only for a smaller one", "[memory]") {
  ON_SOURCES(Source::kSegments);
  const StreamRef order = cudaStreamLegacy;  // Other calls exchange nothing.
  SECTION("where the alignment would need more room") {
    options.limit = 130 * kMiB;
    Rig rig(options);
    rig->Free(rig->Malloc(options.limit, order), order);
    CHECK_NOTHROW(
        rig->Allocate({kBytes, 1, 128 * kMiB, MemoryKind::kDevice, -1, order}));
  }
  SECTION("where a step of growth would be as large") {
    Rig rig(options, {.capacity = 4 * kGiB, .junk_bytes = 0});
    const auto churn = [&](std::size_t bytes) {
      rig->Free(rig->Malloc(bytes, order), order);
    };
    churn(4 * kGiB - 64 * kMiB);
    rig->Trim();
    rig->Malloc(2 * kGiB, order);
    churn(72 * kMiB);
    rig.sim.ResetCounts();
    for (int i = 0; i < 10; ++i) churn((i % 2 == 0 ? 72 : 70) * kMiB);
    CHECK(rig.sim.DriverCalls() == 0);
  }
}

TEST_CASE("Varying shapes stop reaching the driver", "[memory]") {
  ON_SPLITTING_SOURCES;
  // With no stream, outgrown segments stay until the next Free.
  const bool named = GENERATE(true, false);
  CAPTURE(named);
  const StreamRef order = named ? StreamRef(cudaStreamLegacy) : StreamRef();
  Rig rig(options, {.junk_bytes = 0});
  std::mt19937 random(1);
  const auto loop = [&] {
    for (int i = 0; i < 500; ++i) {
      const std::size_t rows = 500 + random() % 1500;
      std::vector<void*> blocks;
      for (const int columns : {40, 512, 1536, 1536, 6000, 512}) {
        std::size_t pitch = 0;
        blocks.push_back(
            rig->MallocPitch(columns * sizeof(float), rows, &pitch, order));
      }
      for (void* block : blocks) rig->Free(block, order);
    }
  };
  loop();
  rig.sim.ResetCounts();
  loop();
  CHECK(rig.sim.DriverCalls() <= 10);
  const std::size_t peak = rig->GetStats().peak_in_use_bytes;
  CHECK(rig.sim.PeakHeldBytes() <= (named ? peak * 3 / 2 : peak * 2));
}

TEST_CASE("Growth shrinks to what another process leaves", "[memory]") {
  ON_EVERY_SOURCE;
  Rig rig(options, {.capacity = 16 * kGiB});
  rig->Malloc(8 * kGiB);
  rig->Free(rig->Malloc(kGiB));
  rig->Malloc(kGiB);
  REQUIRE(rig->CanAllocate(kBytes));
  rig.sim.SetExternalUse(0,
                         16 * kGiB - rig.sim.HeldBytes() - kBytes - kMiB * 2);
  rig->Malloc(kBytes);
  rig->Malloc(kMiB);
}

TEST_CASE("Eight small jobs share a card", "[memory]") {
  ON_EVERY_SOURCE;
  Rig rig(options, {.capacity = 8 * 128 * kMiB});
  std::vector<std::unique_ptr<CuMemoryAllocator>> jobs;
  for (int i = 0; i < 8; ++i) {
    jobs.push_back(std::make_unique<CuMemoryAllocator>(options));
    for (int j = 0; j < 25; ++j) jobs.back()->Malloc(kBytes);
    CHECK(jobs.back()->GetStats().held_bytes <= 125 * kMiB);
  }
}

TEST_CASE("A pool never grows while a free block fits", "[memory]") {
  const InFreeMode in_order(FreeMode::kAsync);
  ON_SPLITTING_SOURCES;
  Rig rig(options, {.junk_bytes = 0});
  rig->Free(rig->Malloc(64 * kMiB));
  rig.sim.ResetCounts();
  rig->Malloc(32 * kMiB);
  rig->Malloc(32 * kMiB);
  CHECK(rig.sim.DriverCalls() == 0);

  // Large blocks alone, since small ones have memory of their own.
  std::mt19937 random(1);
  std::vector<void*> live(30);
  for (int i = 0; i < 1000; ++i) {
    void*& slot = live[random() % live.size()];
    rig->Free(slot);
    std::size_t largest = 0;
    for (const cucache::BlockInfo& block : rig->Blocks()) {
      if (block.state == cucache::BlockInfo::State::kLive) continue;
      largest = std::max(largest, block.bytes);
    }
    REQUIRE(rig->GetStats().largest_free_bytes == largest);
    const std::size_t bytes =
        i % 4 == 0 && largest > kMiB ? largest : kMiB + 1 + random() % kBytes;
    const std::uint64_t calls = rig.sim.DriverCalls();
    slot = rig->Malloc(bytes);
    if (bytes <= largest) REQUIRE(rig.sim.DriverCalls() == calls);
  }
}

TEST_CASE("An initial reservation does not use up the limit", "[memory]") {
  ON_SPLITTING_SOURCES;
  options.initial_reservation = 256 * kMiB;
  options.limit = kGiB;
  Rig rig(options);
  if (GENERATE(false, true)) rig->Free(rig->Malloc(256));
  rig->Malloc(kGiB);
  CHECK(rig.sim.PeakHeldBytes() == kGiB);
}

TEST_CASE("Odd sizes in a loop stay away from the driver", "[memory]") {
  const InFreeMode in_order(FreeMode::kAsync);
  ON_EVERY_SOURCE;
  Rig rig(options);
  for (int i = 0; i < 100; ++i) {
    if (i == 1) rig.sim.ResetCounts();
    void* one = rig->Malloc(1032);
    rig->Free(rig->Malloc(1032));
    rig->Free(one);
  }
  CHECK(rig.sim.DriverCalls() == 0);
}

TEST_CASE("Pinned memory is not rounded to a power of two", "[memory]") {
  ON_EVERY_SOURCE;
  Rig rig(options);
  rig.Allocate(MemoryKind::kPinned, 129 * kMiB + kMiB / 2);
  CHECK(rig.sim.HeldBytes(0, MemoryKind::kPinned) <= 132 * kMiB);
}

TEST_CASE("The host gets memory only once its work has finished", "[memory]") {
  ON_EVERY_SOURCE;
  const MemoryKind kind = GENERATE(MemoryKind::kPinned, MemoryKind::kManaged);
  const Form form = ANY_FORM;
  options.fill_on_allocate = options.fill_on_free = GENERATE(-1, 7);
  CAPTURE(kind, form, options.fill_on_free);
  constexpr std::size_t kSize = 4096;
  options.pinned_limit = options.managed_limit = kSize;
  Rig rig(options);
  const User user(*rig, form);
  void* target = rig->Malloc(kSize, user);
  void* first = std::memset(rig.Allocate(kind, kSize, user), 1, kSize);
  CUDA_OK(
      cudaMemcpyAsync(target, first, kSize, cudaMemcpyDefault, user.handle()));
  rig->Free(first, user);

  void* second = std::memset(rig.Allocate(kind, kSize, user), 2, kSize);
  rig.sim.HostAccess(Simulator::Writes(second, kSize));
  CHECK(second == first);
  rig.sim.FinishWork();
  CHECK(std::string(static_cast<char*>(target), kSize) ==
        std::string(kSize, 1));
  CHECK(std::string(static_cast<char*>(second), kSize) ==
        std::string(kSize, 2));
}

TEST_CASE("The allocator never touches managed bytes", "[memory]") {
  const InFreeMode in_order(FreeMode::kAsync);
  ON_EVERY_SOURCE;
  Rig rig(options, {.concurrent_managed_access = false});
  void* block = rig.Allocate(MemoryKind::kManaged, kBytes);
  User(*rig, Form::kStream).Churn(*rig);
  // While that kernel runs, a touch faults on such a system, and so here.
  REQUIRE(mprotect(block, kBytes, PROT_NONE) == 0);
  for (const std::size_t bytes : {kBytes, kBytes / 2, kBytes}) {
    rig->Free(block);
    CHECK(rig.Allocate(MemoryKind::kManaged, bytes) == block);
  }
  CHECK(rig.sim.UnfinishedWork() == 1);
  REQUIRE(mprotect(block, kBytes, PROT_READ | PROT_WRITE) == 0);
}

TEST_CASE("A growth that fails halfway is rolled back", "[memory]") {
  ON_SOURCES(Source::kMapped);
  const Call call =
      GENERATE(Call::kCreatePhysical, Call::kMap, Call::kGrantAccess);
  for (std::uint64_t k = 1;; ++k) {
    CAPTURE(call, k);
    Rig rig(options);
    const User user(*rig, Form::kPerThread);
    rig->Malloc(kBytes);
    const std::size_t held = rig.sim.HeldBytes();
    const std::size_t handles = rig.sim.LiveAllocations();
    rig.sim.FailCall(call, Status::kUnknown, k);
    try {
      rig->Malloc(64 * kMiB);
      if (call == Call::kGrantAccess && k == 1) {
        // One segment has come in place of the chunks.
        CHECK(rig->GetStats().source == Source::kSegments);
        CHECK(rig.sim.LiveAllocations() == handles + 1);
        continue;
      }
      CHECK(rig.sim.InjectedFailures() == 0);
      CHECK(k > 1);
      break;
    } catch (const DriverError& error) {
      CHECK(error.status() == Status::kUnknown);
    }
    CHECK(rig.sim.HeldBytes() == held);
    CHECK(rig.sim.LiveAllocations() == handles);
    user.Churn(*rig, 64 * kMiB);
  }
}

TEST_CASE("A refused reservation is made smaller, or done without",
          "[memory]") {
  ON_SOURCES(Source::kMapped);
  const std::size_t most = GENERATE(4 * kGiB, 0);
  const bool api = GENERATE(true, false);
  Rig rig(options, {.virtual_memory = api, .max_reservation = most});
  const User user(*rig, Form::kPerThread);
  for (int i = 0; i < 3; ++i) user.Write(rig->Malloc(3 * kGiB), 3 * kGiB);
  const cucache::CuAllocatorStats stats = rig->GetStats();
  CHECK(stats.source ==
        (api && most > 0 ? Source::kMapped : Source::kSegments));
  CHECK(stats.note != "");
}

TEST_CASE("A peer reaches blocks from before and after it was enabled",
          "[memory]") {
  ON_EVERY_SOURCE;
  options.device = 0;
  Rig rig(options, {.devices = 2});
  void* before = rig->Malloc(kBytes);
  CUDA_OK(cudaSetDevice(1));
  CUDA_OK(cudaDeviceEnablePeerAccess(0, 0));
  const User peer(*rig, Form::kStream);
  peer.Write(before);
  peer.Write(rig->Malloc(kBytes));
}

// Fills the limit with blocks for callbacks to free.
std::vector<void*> Hoard(Rig& rig) {
  std::vector<void*> blocks(rig->options().limit / kBytes);
  for (void*& block : blocks) block = rig->Malloc(kBytes);
  return blocks;
}

TEST_CASE("Pressure goes to the cache, the callbacks, spilling, then an error",
          "[pressure]") {
  ON_EVERY_SOURCE;
  options.limit = 4 * kBytes;
  Rig rig(options);
  const User user(*rig, Form::kPerThread);
  const User asker(*rig, Form::kStream);
  std::vector<void*> hoard = Hoard(rig);
  std::string calls;
  const auto gives_one = [&](char name) {
    return [&, name, left = 1](const Pressure& pressure) mutable {
      CHECK(pressure.bytes == kBytes);
      calls += name;
      if (left-- <= 0) return false;
      rig->Free(user.Write(hoard.back()));
      hoard.pop_back();
      return true;
    };
  };
  rig->AddPressureCallback(gives_one('s'), PressureStage::kSpill);
  rig->AddPressureCallback(gives_one('a'));
  rig->AddPressureCallback(gives_one('b'));
  rig->Free(hoard.front());
  for (const char* expected : {"", "a", "ab", "abs"}) {
    asker.Write(rig->Malloc(kBytes, asker));
    CHECK(std::exchange(calls, "") == expected);
  }
  CHECK_THROWS_AS(rig->Malloc(kBytes), OutOfMemory);
  CHECK(std::exchange(calls, "") == "abs");
  CHECK_THROWS_AS(rig->Malloc(5 * kBytes), OutOfMemory);
  CHECK(calls == "");  // Nothing that they free could make it fit.
}

TEST_CASE("A callback may allocate, throw, lie or remove itself",
          "[pressure]") {
  ON_EVERY_SOURCE;
  options.limit = 2 * kBytes;
  Rig rig(options);
  const std::vector<void*> hoard = Hoard(rig);
  int calls = 0;
  std::uint64_t id = 0;
  const auto add = [&](const std::function<void()>& body) {
    id = rig->AddPressureCallback([&, body](const Pressure&) {
      ++calls;
      body();
      return true;
    });
  };
  SECTION("It is called until the request fits, but not from within itself") {
    add([&] {
      CHECK_THROWS_AS(rig->Malloc(2 * kBytes), OutOfMemory);
      rig->Free(rig.Allocate(MemoryKind::kPinned, kBytes));
      rig->Free(hoard.at(calls - 1));
    });
    rig->Malloc(2 * kBytes);
    CHECK(calls == 2);
  }
  SECTION("Its exception reaches the caller") {
    add([] { throw std::range_error("mine"); });
    CHECK_THROWS_AS(rig->Malloc(kBytes), std::range_error);
    rig->RemovePressureCallback(id);
    CHECK_THROWS_AS(rig->Malloc(kBytes), OutOfMemory);
  }
  SECTION("A claim to have freed is believed only a few times") {
    add([] {});
    CHECK_THROWS_AS(rig->Malloc(kBytes), OutOfMemory);
    CHECK((calls > 1 && calls < 10));
  }
  SECTION("It is not called once removed") {
    add([&] { rig->RemovePressureCallback(id); });
    CHECK_THROWS_AS(rig->Malloc(kBytes), OutOfMemory);
    CHECK(calls == 1);
  }
}

TEST_CASE("Removing a callback waits for its calls on other threads",
          "[pressure]") {
  ON_SOURCES(Source::kSegments);
  options.limit = kBytes;
  Rig rig(options);
  void* block = rig->Malloc(kBytes);
  std::promise<void> entered;
  std::atomic<bool> returned{false};
  const std::uint64_t id = rig->AddPressureCallback([&](const Pressure&) {
    entered.set_value();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    rig->Free(block);
    return returned = true;
  });
  const std::jthread asker([&] { rig->Malloc(kBytes); });
  entered.get_future().wait();
  rig->RemovePressureCallback(id);
  CHECK(returned);
}

}  // namespace
}  // namespace hazards
