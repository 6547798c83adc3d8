// Streams that want the same memory.
#include <array>
#include <barrier>
#include <deque>
#include <random>
#include <thread>

#include "test/hazards/rig.h"

namespace hazards {
namespace {

TEST_CASE("With caching off, a block serves no second request", "[streams]") {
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
    const StreamRef ref =
        own_stream ? stream.emplace(*rig) : StreamRef::ThreadDefault();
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

TEST_CASE(
    "A busy stream's small blocks take no more for there being many others",
    "[stalls]") {
  ON_SPLITTING_SOURCES;
  constexpr std::size_t kStreams = 200;
  constexpr std::size_t kPage = 2 * kMiB;
  Rig rig(options, {.junk_bytes = 0});
  std::deque<User> users;
  while (users.size() < kStreams) users.emplace_back(*rig, Form::kStream);
  for (int round = 0; round < 4; ++round) {
    for (const User& user : users) user.Churn(*rig, kPage / 4);
  }
  CHECK(rig.sim.PeakHeldBytes() <= kStreams * kPage);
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
