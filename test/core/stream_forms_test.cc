// Each way to name a stream: what it costs, and what it still protects.
#include <array>
#include <set>

#include "test/core/rig.h"

namespace cucache::test {
namespace {

using Call = Simulator::Call;

// The calls to CUDA that 20 warm pairs make. All must be hits.
std::uint64_t CallsWhenWarm(CuMemoryAllocator& allocator, const Simulator& sim,
                            StreamRef stream) {
  const auto pair = [&] {
    allocator.Free(allocator.Malloc(MiB, stream), stream);
  };
  pair();
  const std::uint64_t calls = sim.TotalCalls();
  const std::uint64_t hits = allocator.GetStats().hits;
  for (int i = 0; i < 20; ++i) pair();
  CHECK(allocator.GetStats().hits == hits + 20);
  return sim.TotalCalls() - calls;
}

TEST_CASE("a promised handle costs no call, and is another once forgotten") {
  CuAllocatorOptions options = On(EachSource());
  options.long_lived_streams = true;
  options.limit = 4 * MiB;  // So that the second must have the first's block.
  Rig rig(options);
  StreamHandle first = nullptr;
  rig.sim->CreateStream(0, &first);
  CHECK(CallsWhenWarm(*rig, *rig.sim, first) == 0);

  rig.Churn(4 * MiB, first);
  const std::uint64_t stalls = rig.stats().stalls;
  rig->ForgetStream(first);
  CHECK(rig.sim->UnfinishedWork() == 1);
  rig.sim->DestroyStream(0, first);
  StreamHandle second = nullptr;
  rig.sim->CreateStream(0, &second);
  REQUIRE(second == first);
  rig.Churn(4 * MiB, second);
  CHECK(rig.stats().stalls > stalls);
  rig->ForgetStream(second);
  rig.sim->DestroyStream(0, second);
}

TEST_CASE("a Stream hits after SetOptions, and with a second allocator") {
  Rig rig(On(EachSource()));
  const Stream stream(*rig);
  CHECK(CallsWhenWarm(*rig, *rig.sim, stream) == 20);
  rig->SetOptions(CuAllocatorOptions(rig->options()));
  CHECK(CallsWhenWarm(*rig, *rig.sim, stream) == 20);
  CuMemoryAllocator second(rig->options());
  CHECK(CallsWhenWarm(second, *rig.sim, stream) == 20);
  CHECK(CallsWhenWarm(*rig, *rig.sim, stream) == 20);
}

TEST_CASE("a default handle that took another device's block is followed") {
  Rig rig(On(EachSource()), {.devices = 2});
  StreamHandle handle = GENERATE(LegacyStream(), PerThreadStream());
  rig.sim->EnablePeerAccess(0, 1);
  rig.Churn(256);
  const Stream there(*rig, 1);
  const auto take = [&](StreamRef stream) {
    return rig->Allocate({4 * MiB, 1, 0, MemoryKind::kDevice, 1, stream});
  };
  rig->SetLimit(4 * MiB, 1);
  void* block = rig.Write(take(handle), 4 * MiB, handle);
  const std::array<StreamRef, 3> freers{StreamRef(), there, handle};
  rig->Free(block, freers.at(GENERATE(0, 1, 2)));
  REQUIRE(take(there) == block);
  rig.sim->Launch(1, there.handle(), {Simulator::Writes(block, 4 * MiB)});
  CHECK(rig.stats().stalls + rig->GetStats(1).stalls > 0);
}

// A wait for the device would ruin a capture that cucache cannot see.
TEST_CASE("a raw stream that records no events makes no one wait for it") {
  Rig rig(On(EachSplittingSource()));
  const std::vector<Stream> owners = rig.NewStreams(2);
  StreamHandle raw = owners[0].handle();
  for (int i = 0; i < 300; ++i) rig.Churn(MiB, raw);
  rig.sim->ResetCounts();
  rig.Churn(MiB, raw);
  REQUIRE(rig.sim->Calls(Call::kRecordEvent) == 0);

  SECTION("when it stages through pinned memory") {
    for (int i = 0; i < 600; ++i) {
      void* host = rig->Allocate({MiB, 1, 0, MemoryKind::kPinned, -1, raw});
      rig.sim->HostAccess(Simulator::Writes(host, MiB));
      rig->Free(rig.Write(host, MiB, raw), raw);
      rig.Churn(MiB, raw);
      owners[0].Synchronize();
    }
  }
  SECTION("when another asks for more than it has") {
    rig.TakeAndWrite(256 * MiB, owners[1].handle());
  }
  CHECK(rig.sim->Calls(Call::kSynchronizeDevice) == 0);
}

TEST_CASE("a deferred block is reused only after a wait that covers it") {
  Rig rig(On(EachSplittingSource()));
  rig->Malloc(GiB);  // So that the factor leaves room to hold blocks back.
  const Stream unnamed(*rig);
  const auto churn = [&] {
    void* block = rig->Malloc(4 * MiB, StreamRef::Deferred());
    rig->Free(rig.Write(block, 4 * MiB, unnamed), StreamRef::Deferred());
    return block;
  };
  const Stream other(*rig);
  const auto reused = [&](const void* block) {
    std::set<const void*> taken;
    for (int i = 0; i < 8; ++i) taken.insert(rig.TakeAndWrite(4 * MiB, other));
    return taken.contains(block);
  };
  const auto wait = [&] {
    return rig.sim->SynchronizeDevice(0) == Status::kSuccess;
  };
  const void* block = nullptr;
  SECTION("not one that failed") {
    block = churn();
    CHECK_FALSE(rig->ObserveDeviceWait([] { return false; }));
  }
  SECTION("not one that began before the free") {
    CHECK(rig->ObserveDeviceWait([&] {
      const bool waited = wait();
      block = OnAnotherThread(churn);
      return waited;
    }));
  }
  CHECK_FALSE(reused(block));
  CHECK(rig->ObserveDeviceWait(wait));
  CHECK(rig->Malloc(4 * MiB, StreamRef::Deferred()) == block);
  CHECK(rig.stats().waits == 0);
}

}  // namespace
}  // namespace cucache::test
