// Each of the simulator's checks fires when it should, and only then.
#include "cucache/simulator.h"

#include <cstdlib>
#include <future>
#include <thread>

#include "cucache/error.h"
#include "test/driver/common.h"

namespace cucache {
namespace {

using Call = Simulator::Call;
using Kind = Simulator::Violation::Kind;

// Whether exactly that was found since the last look.
bool Found(Simulator& sim, Kind kind) {
  const auto found = sim.Violations();
  sim.ClearViolations();
  return found.size() == 1 && found[0].kind == kind;
}

struct Rig {
  explicit Rig(const SimulatorOptions& options = {.devices = 2})
      : sim(options) {}
  ~Rig() { CHECK(sim.DescribeViolations().empty()); }

  void Write(StreamHandle stream, std::size_t at = 0, std::size_t bytes = 256) {
    OK(sim.Launch(0, stream, {Simulator::Writes(p + at, bytes)}));
  }
  void Read(StreamHandle stream) {
    OK(sim.Launch(0, stream, {Simulator::Reads(p, 256)}));
  }
  void Order(StreamHandle first, StreamHandle second) {
    OK(sim.RecordEvent(0, event, first));
    OK(sim.WaitEvent(0, second, event));
  }

  Simulator sim;
  char* p = NewMemory(sim, kPage);
  StreamHandle a = NewStream(sim);
  StreamHandle b = NewStream(sim);
  EventHandle event = NewEvent(sim);
  Simulator::GraphHandle graph = 0;
};

TEST_CASE("placement and accounts", "[simulator]") {
  Simulator sim({.capacity = 5 * kPage, .checked = GENERATE(true, false)});
  char* first = NewMemory(sim, kMiB + 1);
  char* second = NewMemory(sim, kPage + 1);
  char* small = NewMemory(sim, 1);
  CHECK(reinterpret_cast<std::uintptr_t>(first) % kPage == 0);
  CHECK(second - first == kPage);
  CHECK(reinterpret_cast<std::uintptr_t>(small) % 512 == 256);
  CHECK(*small == (sim.options().checked ? '\xFF' : 0));
  void* more = nullptr;
  CHECK(sim.Allocate(0, kDevice, 2 * kPage, &more) == Status::kOutOfMemory);
  CHECK(sim.Allocate(0, kDevice, SIZE_MAX, &more) == Status::kOutOfMemory);
  OK(sim.Release(0, kDevice, first));
  CHECK(sim.HeldBytes() == 2 * kPage + 512);
  CHECK(sim.PeakHeldBytes() == 3 * kPage + 512);
  CHECK(NewMemory(sim, kPage) == static_cast<void*>(first));
  CHECK(sim.DriverCalls() == 7);
  sim.SetExternalUse(0, 2 * kPage);
  CHECK(sim.Allocate(0, kDevice, 1, &more) == Status::kOutOfMemory);
}

TEST_CASE_METHOD(Rig, "work runs only when waited for", "[simulator]") {
  OK(sim.RecordEvent(0, event, a));
  OK(sim.QueryEvent(0, event));
  OK(sim.Fill(0, p, 1, 1, a));
  OK(sim.RecordEvent(0, event, a));
  OK(sim.Fill(0, p, 2, 1, a));
  OK(sim.SynchronizeStream(0, b));
  OK(sim.SynchronizeDevice(1));
  CHECK(sim.QueryEvent(0, event) == Status::kNotReady);
  OK(sim.SynchronizeEvent(0, event));
  CHECK(*p == 1);
  OK(sim.SynchronizeDevice(0));
  CHECK(*p == 2);
  // A device is not idle while one of its streams waits for another's work.
  OK(sim.Fill(0, p, 3, 1, a));
  OK(sim.RecordEvent(0, event, a));
  OK(sim.WaitEvent(1, nullptr, event));
  OK(sim.SynchronizeDevice(1));
  CHECK(*p == 3);
}

TEST_CASE_METHOD(Rig, "unordered uses are races", "[simulator]") {
  SECTION("reads share, but a write follows them all") {
    Read(a);
    Read(b);
    CHECK(sim.Violations().empty());
    Write(b);
    CHECK(Found(sim, Kind::kRace));
  }
  SECTION("one byte of overlap is enough") {
    Write(a, 256, 256);
    Write(b, 0, 256);
    CHECK(sim.Violations().empty());
    Write(b, 511, 256);
    CHECK(Found(sim, Kind::kRace));
  }
  SECTION("an event orders only what came before it") {
    Write(a);
    Order(a, nullptr);
    Write(a, 256);
    Order(nullptr, b);
    Write(b);
    CHECK(sim.Violations().empty());
    Write(b, 256);
    CHECK(Found(sim, Kind::kRace));
  }
  SECTION("a reissued handle is another stream") {
    Write(a);
    OK(sim.DestroyStream(0, a));
    REQUIRE(NewStream(sim) == a);
    Read(a);
    CHECK(Found(sim, Kind::kRace));
  }
  SECTION("per-thread streams are ordered only through the legacy one") {
    std::thread([&] {
      sim.Launch(0, PerThreadStream(), {Simulator::Writes(p, 512)});
    }).join();
    Write(PerThreadStream(), 256);
    CHECK(Found(sim, Kind::kRace));
    OK(sim.RecordEvent(0, event, LegacyStream()));
    Write(PerThreadStream());
    CHECK(sim.Violations().empty());
    Write(a);
    CHECK(Found(sim, Kind::kRace));
  }
  SECTION("the host must wait") {
    Read(a);
    sim.HostAccess(Simulator::Reads(p, 1));
    sim.HostAccess(Simulator::Writes(p, 1));
    CHECK(Found(sim, Kind::kRace));
    OK(sim.SynchronizeStream(0, a));
    sim.HostAccess(Simulator::Writes(p, 1));
  }
  SECTION("a 2D copy does not use its padding") {
    OK(sim.Copy2D(0, p, 512, p + 4096, 256, 256, 2, a));
    Write(b, 256);
    CHECK(sim.Violations().empty());
    Write(b, 512);
    CHECK(Found(sim, Kind::kRace));
  }
}

TEST_CASE_METHOD(Rig, "memory and handles must be live", "[simulator]") {
  NewMemory(sim, kPage);
  CHECK(sim.Copy(0, p + kPage - 1, "ab", 2, a) == Status::kInvalidValue);
  CHECK(Found(sim, Kind::kOutOfBounds));
  const std::vector uses = {Simulator::Reads(p, 1)};
  CHECK(sim.Launch(1, nullptr, uses) == Status::kIllegalAddress);
  CHECK(Found(sim, Kind::kNoAccess));
  OK(sim.EnablePeerAccess(1, 0));
  OK(sim.Launch(1, nullptr, uses));
  OK(sim.Release(0, kDevice, p));
  CHECK(Found(sim, Kind::kUseAfterRelease));
  CHECK(sim.Launch(0, a, uses) == Status::kIllegalAddress);
  CHECK(Found(sim, Kind::kUseAfterRelease));
  CHECK(sim.Release(0, kDevice, p) == Status::kInvalidValue);
  CHECK(Found(sim, Kind::kBadRelease));
  CHECK(sim.RecordEvent(1, event, nullptr) == Status::kInvalidHandle);
  OK(sim.ResetDevice(0));
  CHECK(!sim.HasContext(0));
  CHECK(sim.LiveAllocations() + sim.LiveStreams() + sim.LiveEvents() == 0);
  CHECK(sim.QueryEvent(0, event) == Status::kInvalidHandle);
  CHECK(Found(sim, Kind::kDeadHandle));
}

TEST_CASE("the switches change the device", "[simulator]") {
  Rig rig({.release_waits = true,
           .concurrent_managed_access = false,
           .max_reservation = kPage});
  Simulator& sim = rig.sim;
  char* managed = NewMemory(sim, 256, 0, MemoryKind::kManaged);
  rig.Write(rig.a);
  sim.HostAccess(Simulator::Reads(managed, 1));
  CHECK(Found(sim, Kind::kNoAccess));
  OK(sim.Release(0, kDevice, rig.p));
  sim.HostAccess(Simulator::Reads(managed, 1));
  void* range = nullptr;
  CHECK(sim.ReserveAddresses(0, 2 * kPage, &range) == Status::kOutOfMemory);
  std::size_t page = 0;
  CHECK(Simulator({.virtual_memory = false}).MappingGranularity(0, &page) ==
        Status::kNotSupported);
  CHECK_THROWS_AS(Simulator({.devices = 0}), InvalidArgument);
}

TEST_CASE_METHOD(Rig, "mappings have CUDA's traps", "[simulator]") {
  void* range = nullptr;
  PhysicalHandle handle = 0;
  OK(sim.ReserveAddresses(1, 4 * kPage, &range));
  OK(sim.CreatePhysical(1, 2 * kPage, &handle));
  OK(sim.Map(1, range, 2 * kPage, handle));
  CHECK(sim.Map(1, range, 2 * kPage, handle) == Status::kInvalidValue);
  OK(sim.ReleasePhysical(1, handle));
  CHECK(sim.HeldBytes(1) == 2 * kPage);
  CHECK(sim.Fill(1, range, 0, 1, nullptr) == Status::kInvalidValue);
  CHECK(Found(sim, Kind::kNoAccess));
  OK(sim.GrantAccess(1, range, 2 * kPage));
  OK(sim.Fill(0, range, 0, 1, a));
  CHECK(sim.Unmap(1, range, kPage) == Status::kInvalidValue);
  CHECK(sim.Unmap(1, range, 4 * kPage) == Status::kInvalidValue);
  CHECK(sim.FreeAddresses(1, range, 4 * kPage) == Status::kInvalidValue);
  OK(sim.Unmap(1, range, 2 * kPage));
  CHECK(Found(sim, Kind::kUseAfterRelease));
  CHECK(sim.HeldBytes(1) == 0);
}

TEST_CASE_METHOD(Rig, "a graph replays what was captured", "[simulator]") {
  int runs = 0;
  OK(sim.BeginCapture(0, a));
  OK(sim.Launch(0, a, {Simulator::Writes(p, 256)}, [&] { ++runs; }));
  Order(a, b);
  Write(b);
  SECTION("if every stream rejoins") {
    Order(b, a);
    OK(sim.EndCapture(0, a, &graph));
    CHECK(sim.UnfinishedWork() == 0);
    OK(sim.LaunchGraph(0, b, graph));
    OK(sim.LaunchGraph(0, b, graph));
    OK(sim.SynchronizeStream(0, b));
    CHECK(runs == 2);
    OK(sim.Release(0, kDevice, p));
    CHECK(sim.LaunchGraph(0, b, graph) == Status::kIllegalAddress);
    CHECK(Found(sim, Kind::kUseAfterRelease));
  }
  SECTION("and not otherwise") {
    CHECK(sim.EndCapture(0, a, &graph) == Status{904});
  }
}

TEST_CASE_METHOD(Rig, "illegal calls ruin a capture", "[simulator]") {
  StreamHandle stream = PerThreadStream();
  EventHandle earlier = NewEvent(sim);
  OK(sim.RecordEvent(0, earlier, a));
  OK(sim.BeginCapture(0, stream, Simulator::CaptureMode::kRelaxed));
  OK(sim.RecordEvent(0, event, stream));
  CaptureInfo info;
  OK(sim.QueryCapture(0, nullptr, &info));
  CHECK(info.capturing);
  Write(stream);
  std::uint64_t id = 0;
  const std::pair<int, std::function<Status()>> calls[] = {
      {900, [&] { return sim.SynchronizeStream(0, stream); }},
      {900, [&] { return sim.SynchronizeDevice(0); }},
      {900, [&] { return sim.StreamId(stream, &id); }},
      {900, [&] { return sim.Release(0, kDevice, p); }},
      {905, [&] { return sim.WaitEvent(0, stream, earlier); }},
      {906, [&] { return sim.RecordEvent(0, earlier, nullptr); }},
      {907, [&] { return sim.QueryEvent(0, event); }},
  };
  const auto& [code, call] = calls[GENERATE(range(0, 7))];
  CHECK(call() == Status{code});
  CHECK(sim.Launch(0, stream, {}) == Status::kCaptureInvalidated);
  CHECK(sim.EndCapture(0, stream, &graph) == Status::kCaptureInvalidated);
  Write(stream);
}

TEST_CASE_METHOD(Rig, "chosen calls fail", "[simulator]") {
  sim.FailNthCall(2, Status::kUnknown);
  sim.FailCall(Call::kRelease, Status::kInvalidValue);
  OK(sim.QueryEvent(0, event));
  CHECK(sim.DestroyEvent(0, event) == Status::kUnknown);
  OK(sim.QueryEvent(0, event));
  CHECK(sim.Release(0, kDevice, p) == Status::kInvalidValue);
  OK(sim.Release(0, kDevice, p));
  CHECK(sim.InjectedFailures() == 2);
  sim.SetStickyError(Status::kIllegalAddress);
  CHECK(sim.QueryEvent(0, event) == Status::kIllegalAddress);
  CHECK(sim.SynchronizeDevice(0) == Status::kIllegalAddress);
  sim.ClearFailures();
  OK(sim.SynchronizeDevice(0));
}

TEST_CASE_METHOD(Rig, "a hook blocks only its own thread", "[simulator]") {
  std::promise<void> entered;
  std::promise<void> resume;
  sim.SetHook([&](Call call) {
    if (call != Call::kRelease) return;
    entered.set_value();
    resume.get_future().wait();
  });
  std::thread thread([&] { sim.Release(0, kDevice, p); });
  entered.get_future().wait();
  NewMemory(sim, 512);
  CHECK(sim.HeldBytes() == kPage + 512);
  resume.set_value();
  thread.join();
  CHECK(sim.HeldBytes() == 512);
}

TEST_CASE_METHOD(Rig, "unfinished work stays bounded", "[simulator]") {
  const auto hand_over = [&](char* block) {
    EventHandle last = nullptr;
    sim.CreateEvent(0, &last);
    for (int i = 0; i < 2500; ++i) {
      StreamHandle stream = nullptr;
      sim.CreateStream(0, &stream);
      sim.WaitEvent(0, stream, last);
      for (int j = 0; j < 10; ++j) {
        sim.Launch(0, stream, {Simulator::Writes(block, 256)});
      }
      sim.RecordEvent(0, last, stream);
      sim.DestroyStream(0, stream);
    }
  };
  {
    std::vector<std::jthread> threads(4);
    for (int i = 0; i < 4; ++i)
      threads[i] = std::jthread(hand_over, p + 256 * i);
  }
  CHECK(sim.Calls(Call::kLaunch) == 100'000);
  CHECK(sim.UnfinishedWork() <= 65'536);
}

TEST_CASE("bad settings are named", "[simulator]") {
  const char* name = GENERATE("CUCACHE_BACKEND", "CUCACHE_SIM_DEVICES",
                              "CUCACHE_SIM_CAPACITY");
  setenv("CUCACHE_BACKEND", "sim", 1);
  setenv(name, "2x", 1);
  CHECK_THROWS_WITH(GetDriver(Backend::kDefault),
                    Says(name + std::string(": '2x'")));
  unsetenv(name);
  unsetenv("CUCACHE_BACKEND");
}

}  // namespace
}  // namespace cucache
