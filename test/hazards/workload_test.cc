// The random program: under each option, with its ordering taken away, and with
// each call failing in turn.
#include "test/hazards/workload.h"

#include <algorithm>
#include <cstdlib>
#include <deque>

#include "test/hazards/machine.h"
#include "test/support/catch.h"

namespace hazards {
namespace {

using cucache::CuAllocatorOptions;
using cucache::CuMemoryAllocator;
using cucache::Simulator;
using cucache::Source;
using cucache::Status;
using Call = Simulator::Call;
using Setting = std::pair<std::string, std::string>;

constexpr std::size_t MiB = std::size_t{1} << 20;
// Blocks of several chunks each, which a tight limit makes `mapped` stitch.
constexpr std::array kViewSizes{MiB, 2 * MiB, 3 * MiB};

// CUCACHE_TEST_SEEDS=1000 asks for a longer search.
std::uint64_t Seeds(std::uint64_t usual) {
  const char* text = std::getenv("CUCACHE_TEST_SEEDS");
  return text != nullptr ? std::stoull(text) : usual;
}

Source EachSource() {
  return GENERATE(Source::kSegments, Source::kMapped, Source::kDirect);
}

CuAllocatorOptions Tight(Source source, std::size_t limit) {
  CuAllocatorOptions options;
  options.source = source;
  options.device = cucache::kCurrentDevice;
  options.limit = limit;
  options.pinned_limit = options.managed_limit = limit / 2;
  return options;
}

void RequireNothingLeft(const Simulator& sim) {
  REQUIRE(sim.DescribeViolations() == "");
  REQUIRE(sim.LiveAllocations() == 0);
  REQUIRE(sim.LiveEvents() == 0);
  REQUIRE(sim.LiveStreams() == 0);
}

// The program writes every byte that it asks for.
Outcome RunCleanly(CuAllocatorOptions options, const Workload& workload,
                   cucache::SimulatorOptions machine = {}, int allocators = 1) {
  CAPTURE(Name(options.source), workload.seed, workload.threads);
  machine.devices = 2;
  machine.junk_bytes = 0;
  Simulator& sim = NewMachine(machine, &options);
  std::deque<CuMemoryAllocator> owned;
  Allocators all;
  while (std::ssize(all) < allocators) {
    all.push_back(&owned.emplace_back(options));
  }
  Outcome outcome = Run(workload, sim, all);
  CHECK(outcome.surprises == "");
  CHECK(outcome.driver_errors == 0);
  CHECK(outcome.allocations > workload.steps * workload.threads / 4);
  for (CuMemoryAllocator& allocator : owned) {
    allocator.Trim();
    CHECK_NOTHROW(allocator.SelfCheck());
    for (const auto& pool : allocator.GetAllStats()) {
      const bool device = pool.kind == cucache::MemoryKind::kDevice;
      CHECK(pool.peak_held_bytes <= (device ? options.limit : pool.limit));
      CHECK(pool.held_bytes == 0);
    }
  }
  owned.clear();
  RequireNothingLeft(sim);
  return outcome;
}

TEST_CASE("A random program never uses memory out of order", "[random]") {
  const Source source = EachSource();
  for (std::uint64_t seed = 1; seed <= Seeds(4); ++seed) {
    CuAllocatorOptions options = Tight(source, (seed % 2 ? 16 : 256) * MiB);
    if (seed % 4 == 3 && source != Source::kDirect) {
      options.initial_reservation = 8 * MiB;
    }
    RunCleanly(options, {.seed = seed});
  }
}

TEST_CASE("A random program is safe under each option", "[random]") {
  const Source source = EachSource();
  const Setting setting =
      GENERATE(Setting{"cache_memory", "0"}, Setting{"guard_bytes", "16"},
               Setting{"fill_on_allocate", "1"}, Setting{"fill_on_free", "2"},
               Setting{"nvtx", "1"}, Setting{"wait_on_free", "1"},
               Setting{"prefer", "overlap"}, Setting{"memory_factor", "1.02"},
               Setting{"stitch", "0"});
  if (setting.first == "stitch" && source != Source::kMapped) return;
  CAPTURE(setting.first);
  for (std::uint64_t seed = 1; seed <= Seeds(1); ++seed) {
    CuAllocatorOptions options = Tight(source, (seed % 2 ? 256 : 16) * MiB);
    options.Set(setting.first, setting.second);
    const Outcome outcome = RunCleanly(options, {.seed = seed, .steps = 200});
    if (!options.stitch) CHECK(outcome.stitched == 0);
  }
}

TEST_CASE("A random program is safe with promised handles", "[random]") {
  CuAllocatorOptions options = Tight(EachSource(), 16 * MiB);
  options.long_lived_streams = true;
  for (std::uint64_t seed = 1; seed <= Seeds(2); ++seed) {
    options.Set("prefer", seed % 2 ? "memory" : "overlap");
    const Workload workload{.seed = seed, .steps = 300, .rarity = 50};
    CHECK(RunCleanly(options, workload).handles_reissued > 0);
  }
}

TEST_CASE("A random program is safe once raw streams record no events",
          "[random]") {
  const Source source = EachSource();
  for (std::uint64_t seed = 1; seed <= Seeds(2); ++seed) {
    // Only a thread that is alone is sure to be left undisturbed.
    const bool alone = seed % 2 == 1;
    const Workload workload{
        .seed = seed, .threads = alone ? 1 : 3, .steps = 200, .raw_run = 300};
    const Outcome outcome = RunCleanly(Tight(source, 16 * MiB), workload);
    if (alone) CHECK(outcome.unmarked_frees > 0);
  }
}

TEST_CASE("A random program is safe with two allocators on a full device",
          "[random]") {
  CuAllocatorOptions options = Tight(EachSource(), 32 * MiB);
  for (std::uint64_t seed = 1; seed <= Seeds(2); ++seed) {
    options.long_lived_streams = seed % 2 == 0;
    RunCleanly(options, {.seed = seed, .steps = 300}, {.capacity = 32 * MiB},
               2);
  }
}

TEST_CASE("A random program is safe on each reading of cudaFree", "[random]") {
  const Source source = GENERATE(Source::kSegments, Source::kDirect);
  for (std::uint64_t seed = 1; seed <= Seeds(3); ++seed) {
    // The fourth reading is the default, which the other tests have.
    RunCleanly(Tight(source, 16 * MiB), {.seed = seed, .steps = 200},
               {.release_waits = seed % 3 != 0,
                .release_ruins_capture = seed % 3 == 1});
  }
}

TEST_CASE("A random program is safe in views", "[random]") {
  const Setting setting = GENERATE(
      Setting{"stitch", "1"}, Setting{"guard_bytes", "16"},
      Setting{"nvtx", "1"}, Setting{"prefer", "overlap"},
      Setting{"memory_factor", "1.02"}, Setting{"long_lived_streams", "1"});
  CAPTURE(setting.first);
  int stitched = 0;
  int reused = 0;
  for (std::uint64_t seed = 1; seed <= Seeds(2); ++seed) {
    const bool alone = seed % 2 == 1;
    CuAllocatorOptions options =
        Tight(Source::kMapped, (alone ? 48 : 96) * MiB);
    options.Set(setting.first, setting.second);
    const Outcome outcome = RunCleanly(options, {.seed = seed,
                                                 .threads = alone ? 1 : 3,
                                                 .rarity = 200,
                                                 .sizes = kViewSizes});
    stitched += outcome.stitched;
    reused += outcome.views_reused;
  }
  CHECK(reused > 0);
  CHECK(stitched > reused);
}

// A device that leaves out one of the allocator's means of ordering.
class Forgetful : public Simulator {
 public:
  explicit Forgetful(Call omitted)
      : Simulator({.devices = 2}), omitted_(omitted) {}

  Status WaitEvent(int device, cucache::StreamHandle stream,
                   cucache::EventHandle event) override {
    if (omitted_ == Call::kWaitEvent) return Status::kSuccess;
    return Simulator::WaitEvent(device, stream, event);
  }
  Status QueryEvent(int device, cucache::EventHandle event) override {
    if (omitted_ == Call::kQueryEvent) return Status::kSuccess;
    return Simulator::QueryEvent(device, event);
  }
  Status SynchronizeEvent(int device, cucache::EventHandle event) override {
    if (omitted_ == Call::kSynchronizeEvent) return Status::kSuccess;
    return Simulator::SynchronizeEvent(device, event);
  }
  Status SynchronizeDevice(int device) override {
    if (omitted_ == Call::kSynchronizeDevice) return Status::kSuccess;
    return Simulator::SynchronizeDevice(device);
  }

 private:
  const Call omitted_;
};

TEST_CASE("Without its ordering the same program is caught", "[random]") {
  CuAllocatorOptions options = Tight(EachSource(), 16 * MiB);
  const Call omitted =
      GENERATE(Call::kOther, Call::kWaitEvent, Call::kQueryEvent,
               Call::kSynchronizeEvent, Call::kSynchronizeDevice);
  CAPTURE(Name(options.source), omitted);
  const auto sim = std::make_shared<Forgetful>(omitted);
  options.driver = sim;
  CuMemoryAllocator allocator(options);
  // One thread at a time, so that what is caught does not depend on timing.
  Run({.threads = 1, .generations = 4, .plain_waits = true}, *sim,
      {&allocator});
  CHECK(sim->Violations().empty() == (omitted == Call::kOther));
}

// Returns whether the program made a k-th call.
bool FailOneCall(CuAllocatorOptions options, const Workload& workload,
                 std::uint64_t k, Status status) {
  CAPTURE(Name(options.source), status, workload.seed, k);
  Simulator& sim = NewMachine({.devices = 2, .junk_bytes = 0}, &options);
  sim.FailNthCall(k, status);
  {
    CuMemoryAllocator allocator(options);
    const Outcome outcome = Run(workload, sim, {&allocator});
    REQUIRE(outcome.surprises == "");
    REQUIRE(outcome.driver_errors <= 1);
    allocator.SelfCheck();
    // No block is lost, so one request can have all that the limit allows.
    cucache::Request all;
    all.bytes = options.limit - options.guard_bytes;
    for (all.device = 0; all.device < 2; ++all.device) {
      if (sim.InjectedFailures() == 0) break;
      allocator.SetLimit(options.limit, all.device);
      allocator.Allocate(all);
    }
  }
  RequireNothingLeft(sim);
  REQUIRE_FALSE(ErrorIsPending());
  return sim.InjectedFailures() != 0;
}

// The first seed after the workload's with which the program makes each of
// `calls`, and as many views. Which one that is depends on the tuning.
std::uint64_t NextSeed(CuAllocatorOptions options, Workload workload,
                       const std::vector<Call>& calls, int views) {
  for (int tries = 0; tries < 200; ++tries) {
    ++workload.seed;
    Simulator& sim = NewMachine({.devices = 2, .junk_bytes = 0}, &options);
    CuMemoryAllocator allocator(options);
    const Outcome outcome = Run(workload, sim, {&allocator});
    const auto made = [&](Call call) { return sim.Calls(call) > 0; };
    if (outcome.stitched - outcome.views_reused >= views &&
        std::all_of(calls.begin(), calls.end(), made)) {
      return workload.seed;
    }
  }
  FAIL("no program makes the calls that are to fail");
  return 0;
}

TEST_CASE("Whichever call fails, nothing is misused or lost", "[failures]") {
  CuAllocatorOptions options = Tight(EachSource(), 8 * MiB);
  const Status status = GENERATE(Status::kOutOfMemory, Status::kUnknown);
  std::vector calls{Call::kAllocate,          Call::kAllocatePitch,
                    Call::kRelease,           Call::kCreateStream,
                    Call::kStreamId,          Call::kQueryEvent,
                    Call::kWaitEvent,         Call::kSynchronizeEvent,
                    Call::kSynchronizeDevice, Call::kLaunchGraph};
  if (options.source == Source::kMapped) calls.push_back(Call::kUnmap);
  Workload workload{.seed = 0, .threads = 1, .steps = 15, .rarity = 25};
  for (std::uint64_t round = 1; round <= Seeds(1); ++round) {
    options.guard_bytes = round % 4 == 2 ? 16 : 0;
    options.long_lived_streams = round % 4 == 3;
    workload.seed = NextSeed(options, workload, calls, 0);
    calls.clear();  // Later rounds take the seeds as they come.
    std::uint64_t k = 1;
    while (FailOneCall(options, workload, k, status)) ++k;
  }
}

TEST_CASE("Whichever call fails among views, nothing is misused or lost",
          "[failures]") {
  const CuAllocatorOptions options = Tight(Source::kMapped, 24 * MiB);
  Workload workload{0, 1, 1, 30, 30, kViewSizes};
  for (std::uint64_t round = 1; round <= Seeds(1); ++round) {
    workload.seed = NextSeed(options, workload, {Call::kUnmap}, 1);
    std::uint64_t k = 1;
    while (FailOneCall(options, workload, k, Status::kUnknown)) ++k;
  }
}

}  // namespace
}  // namespace hazards
