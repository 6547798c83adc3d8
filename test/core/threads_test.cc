// What a pool holds when several threads use it.
#include <barrier>
#include <thread>

#include "test/core/rig.h"

namespace cucache::test {
namespace {

using Call = Simulator::Call;

// Runs `first` on this thread and `second` on another, by turns.
template <typename First, typename Second>
void Alternate(int rounds, First first, Second second) {
  std::barrier turn(2);
  const std::jthread other([&] {
    for (int i = 0; i < rounds; ++i) {
      turn.arrive_and_wait();
      second();
      turn.arrive_and_wait();
    }
  });
  for (int i = 0; i < rounds; ++i) {
    first();
    turn.arrive_and_wait();
    turn.arrive_and_wait();
  }
}

// One thread allocates and another frees, with no work queued.
void Pipeline(Rig<>& rig, std::size_t bytes) {
  void* block = nullptr;
  Alternate(
      100, [&] { block = rig->Malloc(bytes); }, [&] { rig->Free(block); });
}

TEST_CASE("a block passed between threads is reused", "[threads]") {
  Rig rig(On(EachSource()));
  rig.Take(112, 128 * MiB);
  Pipeline(rig, 64 * MiB);
  const CuAllocatorStats stats = rig.stats();
  CHECK(Ratio(stats.peak_held_bytes, stats.peak_in_use_bytes) <=
        stats.memory_factor);
}

TEST_CASE("after Trim a pipeline holds what it would without the spike",
          "[threads]") {
  const Source source = EachSource();
  const auto held = [&](std::size_t spike) {
    Rig rig(On(source));
    rig->Free(rig->Malloc(spike));
    rig->Trim();
    rig.sim->ResetCounts();
    Pipeline(rig, 16 * MiB);
    return rig.sim->PeakHeldBytes();
  };
  const std::size_t without = held(0);
  CHECK(without <= 64 * MiB);
  CHECK(held(40 * GiB) == without);
}

TEST_CASE("a thread that has come and gone costs no room", "[threads]") {
  Rig rig(On(EachSource()));
  OnAnotherThread([&] { rig.Churn(256); });
  rig.Churn(30 * GiB);
  rig->Malloc(4 * MiB);
  CHECK_NOTHROW(rig->Malloc(51 * GiB));
}

TEST_CASE("threads that name the legacy stream share one cache", "[threads]") {
  Rig rig(On(EachSource()));
  void* block = rig.Churn(8 * MiB, LegacyStream());
  rig.sim->ResetCounts();
  const auto churn = [&] {
    CHECK(rig.Churn(8 * MiB, LegacyStream()) == block);
  };
  Alternate(20, churn, churn);
  CHECK(rig.stats().hits == 40);
  CHECK(rig.stats().stalls == 0);
  CHECK(rig.sim->TotalCalls() == rig.sim->Calls(Call::kLaunch));
  CHECK(rig.sim->UnfinishedWork() == 41);
}

TEST_CASE("a backward pass on a second thread holds what one thread would",
          "[threads]") {
  const Source source = EachSplittingSource();
  const bool legacy = GENERATE(true, false);
  CAPTURE(Name(source), legacy);
  const auto held = [&](bool second_thread) {
    Rig rig(On(source));
    const Stream own(*rig);
    const StreamRef stream = legacy ? StreamRef(LegacyStream()) : own;
    const auto size = [](std::size_t layer) { return (9 + layer % 7) * MiB; };
    std::vector<void*> saved;
    const auto forward = [&] {
      while (saved.size() < 24) {
        rig.Churn(2 * size(saved.size()), stream);
        saved.push_back(rig.TakeAndWrite(size(saved.size()), stream));
      }
    };
    const auto backward = [&] {
      void* gradient = nullptr;
      for (; !saved.empty(); saved.pop_back()) {
        void* next = rig.TakeAndWrite(size(saved.size()), stream);
        rig->Free(std::exchange(gradient, next), stream);
        rig->Free(saved.back(), stream);
      }
      rig->Free(gradient, stream);
    };
    if (second_thread) {
      Alternate(8, forward, backward);
    } else {
      for (int step = 0; step < 8; ++step) forward(), backward();
    }
    const CuAllocatorStats stats = rig.stats();
    CHECK(stats.fences == 0);
    CHECK(rig.sim->UnfinishedWork() > 0);
    CHECK(Ratio(stats.peak_held_bytes, stats.peak_in_use_bytes) <=
          stats.memory_factor);
    return stats.peak_held_bytes;
  };
  CHECK(Ratio(held(true), held(false)) <= 1.05);
}

TEST_CASE("a backward pass on another thread's default stream is not hoarded",
          "[threads]") {
  Rig rig(On(EachSplittingSource()));
  CAPTURE(Name(rig->options().source));
  constexpr std::size_t kBlock = 16 * MiB;
  std::vector<void*> saved;
  // Each half is in flight until its thread has queued all of it.
  const auto finish = [&] { rig.sim->SynchronizeStream(0, PerThreadStream()); };
  const auto forward = [&] {
    while (saved.size() < 32) saved.push_back(rig.TakeAndWrite(kBlock));
    finish();
  };
  const auto backward = [&] {
    for (; !saved.empty(); saved.pop_back()) {
      rig.Churn(kBlock);
      rig->Free(rig.Write(saved.back(), kBlock));
    }
    finish();
  };
  Alternate(12, forward, backward);
  const CuAllocatorStats stats = rig.stats();
  CHECK(Ratio(stats.peak_held_bytes, stats.peak_in_use_bytes) <=
        stats.memory_factor);
}

}  // namespace
}  // namespace cucache::test
