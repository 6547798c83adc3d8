// Whole programs: random ones, failing ones and crowded ones.
#include "test/hazards/workload.h"

#include <array>
#include <barrier>
#include <cstdlib>
#include <random>
#include <thread>

#include "test/hazards/rig.h"

namespace hazards {
namespace {

// CUCACHE_TEST_SEEDS=1000 asks for a longer search.
std::uint64_t Seeds(std::uint64_t usual) {
  const char* text = std::getenv("CUCACHE_TEST_SEEDS");
  return text != nullptr ? std::stoull(text) : usual;
}

CuAllocatorOptions Tight(CuAllocatorOptions options, std::size_t limit) {
  options.device = cucache::kCurrentDevice;
  options.limit = limit;
  options.pinned_limit = options.managed_limit = limit / 2;
  return options;
}

// The program writes every byte that it asks for, from several threads.
void RunCleanly(const CuAllocatorOptions& options, const Workload& workload,
                cucache::SimulatorOptions machine = {}) {
  machine.devices = 2;
  machine.junk_bytes = 0;
  Rig rig(options, machine);
  const Outcome outcome = Run(workload, rig.sim, *rig);
  CHECK(outcome.surprises == "");
  CHECK(outcome.driver_errors == 0);
  CHECK(outcome.allocations > workload.steps);
  rig->Trim();
  for (const auto& pool : rig->GetAllStats()) {
    CHECK(pool.peak_held_bytes <= pool.limit);
    CHECK(pool.held_bytes == 0);
  }
}

TEST_CASE("A random program never uses memory out of order", "[random]") {
  ON_EVERY_SOURCE;
  for (std::uint64_t seed = 1; seed <= Seeds(4); ++seed) {
    CAPTURE(seed);
    CuAllocatorOptions chosen = Tight(options, (seed % 2 ? 16 : 256) * kMiB);
    if (seed % 4 == 3 && options.source != Source::kDirect) {
      chosen.initial_reservation = 8 * kMiB;
    }
    Workload workload;
    workload.seed = seed;
    RunCleanly(chosen, workload);
  }
}

TEST_CASE("A random program is safe under each option", "[random]") {
  ON_EVERY_SOURCE;
  using Setting = std::pair<std::string, std::string>;
  const auto [name, value] = GENERATE(
      Setting{"cache_memory", "0"}, Setting{"guard_bytes", "16"},
      Setting{"fill_on_allocate", "1"}, Setting{"fill_on_free", "2"},
      Setting{"nvtx", "1"}, Setting{"wait_on_free", "1"});
  options.Set(name, value);
  for (std::uint64_t seed = 1; seed <= Seeds(1); ++seed) {
    CAPTURE(name, seed);
    Workload workload;
    workload.seed = seed;
    workload.steps = 200;
    RunCleanly(Tight(options, (seed % 2 ? 256 : 16) * kMiB), workload);
  }
}

TEST_CASE("With caching off, a block serves no second request", "[random]") {
  ON_EVERY_SOURCE;
  options.cache_memory = false;
  Rig rig(options);
  const User user(*rig, Form::kStream);
  {
    // Nothing can be released meanwhile, so the short block stays at hand.
    CuMemoryAllocator other(options);
    const cucache::GraphScope scope(other);
    user.Churn(*rig, 4);
    user.Churn(*rig, 256);
    OnAnotherThread([&] { User(*rig, Form::kRaw).Churn(*rig, 255); });
  }
  CHECK(rig.sim.Calls(Call::kAllocate) == 3);
}

// A device that leaves out one of the allocator's means of ordering.
class Forgetful : public Simulator {
 public:
  explicit Forgetful(Call omitted)
      : Simulator({.devices = 2}), omitted_(omitted) {}

  Status WaitEvent(int device, cudaStream_t stream,
                   cudaEvent_t event) override {
    if (omitted_ == Call::kWaitEvent) return Status::kSuccess;
    return Simulator::WaitEvent(device, stream, event);
  }
  Status QueryEvent(int device, cudaEvent_t event) override {
    if (omitted_ == Call::kQueryEvent) return Status::kSuccess;
    return Simulator::QueryEvent(device, event);
  }
  Status SynchronizeEvent(int device, cudaEvent_t event) override {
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
  ON_EVERY_SOURCE;
  const Call omitted =
      GENERATE(Call::kOther, Call::kWaitEvent, Call::kQueryEvent,
               Call::kSynchronizeEvent, Call::kSynchronizeDevice);
  CAPTURE(omitted);
  const auto sim = std::make_shared<Forgetful>(omitted);
  options.driver = sim;
  CuMemoryAllocator allocator(Tight(options, 16 * kMiB));
  // One thread at a time, so that what is caught does not depend on timing.
  Workload workload;
  workload.threads = 1;
  workload.generations = 4;
  workload.wait_event = [&](int device, cudaStream_t stream,
                            cudaEvent_t event) {
    return sim->Simulator::WaitEvent(device, stream, event);
  };
  Run(workload, *sim, allocator);
  CHECK(sim->Violations().empty() == (omitted == Call::kOther));
}

// Returns whether the program made a k-th call.
bool FailOneCall(const CuAllocatorOptions& options, const Workload& workload,
                 std::uint64_t k, Status status) {
  CAPTURE(k);
  Simulator& sim = standin::Reset({.devices = 2, .junk_bytes = 0});
  sim.FailNthCall(k, status);
  {
    CuMemoryAllocator allocator(options);
    const Outcome outcome = Run(workload, sim, allocator);
    REQUIRE(outcome.surprises == "");
    REQUIRE(outcome.driver_errors <= 1);
    allocator.SelfCheck();
    if (sim.InjectedFailures() != 0) {
      // No block is lost, so one request can have all that the limit allows.
      for (const int device : {0, 1}) {
        allocator.Allocate({options.limit - options.guard_bytes,
                            1,
                            0,
                            MemoryKind::kDevice,
                            device,
                            {}});
      }
    }
  }
  REQUIRE(sim.DescribeViolations() == "");
  REQUIRE(sim.LiveAllocations() == 0);
  REQUIRE(sim.LiveEvents() == 0);
  REQUIRE(sim.LiveStreams() == 0);
  REQUIRE(cudaPeekAtLastError() == cudaSuccess);
  return sim.InjectedFailures() != 0;
}

TEST_CASE("Whichever call fails, nothing is misused or lost", "[failures]") {
  ON_EVERY_SOURCE;
  const Status status = GENERATE(Status::kOutOfMemory, Status::kUnknown);
  for (std::uint64_t seed = 1; seed <= Seeds(1); ++seed) {
    CAPTURE(status, seed);
    CuAllocatorOptions chosen = Tight(options, 8 * kMiB);
    chosen.guard_bytes = seed % 4 == 2 ? 16 : 0;
    const Workload workload{seed, 1, 2, 25, 25, nullptr};
    std::uint64_t k = 1;
    while (FailOneCall(chosen, workload, k, status)) ++k;
    if (seed > 1) continue;

    // The last run had no failure, and shows what the program covers.
    const bool mapped = options.source == Source::kMapped;
    for (const Call call :
         {Call::kAllocate, Call::kAllocatePitch, Call::kRelease,
          mapped ? Call::kUnmap : Call::kRelease, Call::kCreateStream,
          Call::kStreamId, Call::kQueryEvent, Call::kWaitEvent,
          Call::kSynchronizeEvent, Call::kSynchronizeDevice,
          Call::kLaunchGraph}) {
      CAPTURE(call, k);
      CHECK(standin::Device().Calls(call) > 0);
    }
  }
}

TEST_CASE("Warm threads on their own streams leave each other alone",
          "[stalls]") {
  ON_SPLITTING_SOURCES;
  const int threads = GENERATE(2, 8, 64);
  const bool own_stream = GENERATE(true, false);
  // Taking turns is the hard case: the host sees one thread's worth in use.
  const bool in_turn = GENERATE(true, false);
  CAPTURE(threads, own_stream, in_turn);
  Rig rig(options, {.junk_bytes = 0});

  // Each round a thread takes a few blocks, leaves work on them and frees them,
  // so all of its memory is there for the taking while the others run.
  constexpr int kBlocks = 8;
  constexpr std::size_t kLargest = 2 * kMiB;
  const int rounds = 60 + 1000 / threads;
  std::vector<cucache::CuAllocatorStats> after;
  std::mutex turn;
  std::barrier round(threads);
  const auto run = [&](int index) {
    std::optional<Stream> stream;
    const StreamRef ref = own_stream ? stream.emplace(*rig) : StreamRef();
    cudaStream_t handle = own_stream ? ref.handle() : cudaStreamPerThread;
    std::mt19937 random(index);
    for (int i = 1; i <= 2 * rounds; ++i) {
      std::unique_lock lock(turn, std::defer_lock);
      if (in_turn) lock.lock();
      std::vector<Simulator::Use> uses;
      for (int j = 0; j < kBlocks; ++j) {
        const std::size_t bytes = 1 + random() % (kLargest >> random() % 8);
        uses.push_back(Simulator::Writes(rig->Malloc(bytes, ref), bytes));
      }
      rig.sim.Launch(0, handle, uses);
      for (const auto& use : uses) {
        rig->Free(const_cast<void*>(use.pointer), ref);
      }
      if (in_turn) lock.unlock();
      round.arrive_and_wait();
      if (index == 0 && i % rounds == 0) after.push_back(rig->GetStats());
    }
  };
  {
    std::vector<std::jthread> all;
    all.reserve(threads);
    for (int i = 0; i < threads; ++i) all.emplace_back(run, i);
  }
  const auto& warm = after.at(0);
  const auto& end = after.at(1);
  const auto stalls = end.fences + end.waits - warm.fences - warm.waits;
  const auto operations = 2 * (end.free_calls - warm.free_calls);
  CHECK(stalls * 1000 < operations);
  // Twice what the threads could have live at once.
  CHECK(end.peak_held_bytes <= 2 * kLargest * kBlocks * threads);
}

TEST_CASE("Stalls raise the allowance, within bounds and not for good",
          "[stalls]") {
  ON_EVERY_SOURCE;
  constexpr std::size_t kLarge = 64 * kMiB;
  options.limit = GENERATE(0, 2) * kLarge;
  Rig rig(options, {.junk_bytes = 0});
  {
    const std::array users{User(*rig, Form::kStream), User(*rig, Form::kStream),
                           User(*rig, Form::kRaw)};
    for (int i = 0; i < 300; ++i) users.at(i % 3).Churn(*rig, kLarge);
  }
  const std::size_t blocks = options.source == Source::kDirect ? 1
                             : options.limit != 0              ? 2
                                                               : 3;
  CHECK(rig.sim.PeakHeldBytes() == blocks * kLarge);

  rig->Trim();
  rig.sim.ResetCounts();
  for (int i = 0; i < 4; ++i) User(*rig, Form::kStream).Churn(*rig, kLarge);
  CHECK(rig.sim.PeakHeldBytes() == kLarge);
}

}  // namespace
}  // namespace hazards
