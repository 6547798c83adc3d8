#include "trace/replay/replay.h"

#include <fmt/core.h>

#include <set>
#include <thread>

#include "cucache/simulator.h"
#include "test/support/catch.h"
#include "test/trace/fuzz_target.h"
#include "trace/diagnose/expandable.h"
#include "trace/page/page.h"
#include "trace/replay/capacity.h"

namespace cucache::trace {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;

// Allocation i is on thread i % threads; the next thread frees it `lag` later.
Trace RoundRobin(int allocations, int threads, int lag) {
  std::string text = "op,id,bytes,thread\n";
  for (int i = 0; i < allocations; ++i) {
    const std::string thread = std::to_string(i % threads) + "\n";
    if (i >= lag) text += "free," + std::to_string(i - lag) + ",," + thread;
    text += "alloc," + std::to_string(i) + ",4096," + thread;
  }
  return LoadBytes(text);
}

// Unlike a thread's id, this is never reused.
int ThisThread() {
  static std::atomic<int> threads = 0;
  thread_local const int number = threads++;
  return number;
}

TEST_CASE("Events run in order, each on its own thread", "[threads]") {
  const Trace trace = RoundRobin(600, GENERATE(1, 2, 7, 600), 1);
  ThreadTurns turns(trace);
  for (int pass = 0; pass < 2; ++pass) {
    std::vector<int> ran_on;
    bool in_order = true;
    turns.Run([&](std::size_t begin, std::size_t end) {
      in_order &= begin == ran_on.size();
      ran_on.resize(end, ThisThread());
    });
    CHECK(in_order);
    REQUIRE(ran_on.size() == trace.events.size());
    std::set<std::pair<int, int>> pairs;
    for (std::size_t i = 0; i < ran_on.size(); ++i) {
      pairs.emplace(ran_on[i], trace.events[i].thread);
    }
    CHECK(pairs.size() == trace.threads);
    CHECK(std::set(ran_on.begin(), ran_on.end()).size() == trace.threads);
  }
}

TEST_CASE("Too many live threads share real ones") {
  const Trace trace = RoundRobin(2400, 1200, 1);
  std::set<int> threads;
  ThreadTurns(trace).Run([&](auto, auto) { threads.insert(ThisThread()); });
  CHECK(threads.size() == ThreadTurns::kMaxThreads);
}

TEST_CASE("An error on any thread ends them all", "[threads]") {
  const Trace trace = RoundRobin(30, 5, 1);
  ThreadTurns turns(trace);
  for (std::size_t fatal = 0; fatal < trace.events.size(); ++fatal) {
    const auto play = [&](std::size_t, std::size_t end) {
      if (end > fatal) throw OutOfMemory("fatal");
    };
    CHECK_THROWS_AS(turns.Run(play), OutOfMemory);
  }
}

TEST_CASE("A replay honours device, kind, stream, tag and alignment",
          "[threads]") {
  const Trace trace = LoadTrace(CUCACHE_SOURCE_DIR "/test/trace/version1.csv");
  const auto simulator =
      std::make_shared<Simulator>(SimulatorOptions{.devices = 2});
  ReplayOptions options;
  options.allocator.driver = simulator;
  Replayer replayer(trace, options);
  std::vector<BlockInfo> live;
  const ReplayResult result = replayer.Run([&](std::size_t played) {
    if (played == 3) live = replayer.allocator().LiveBlocks();
    return played + 1;
  });
  REQUIRE(live.size() == 3);
  for (const BlockInfo& block : live) {
    CHECK((block.tag == "=1+1") == (block.kind == MemoryKind::kPinned));
    CHECK((block.tag == "weights") == (block.bytes == 1024 * 220));
    if (block.bytes == 6144) {
      CHECK(reinterpret_cast<std::uintptr_t>(block.pointer) % 4096 == 0);
    }
  }
  for (std::size_t i = 0; i < trace.pools.size(); ++i) {
    CHECK(result.pools[i].device == trace.pools[i].device);
    CHECK(result.pools[i].peak_in_use_bytes == trace.pools[i].peak_live_bytes);
  }
  CHECK(simulator->Calls(Simulator::Call::kCreateStream) >= 2);
  CHECK(simulator->DescribeViolations().empty());
}

TEST_CASE("Short-lived streams end after their last event") {
  std::string text = "op,id,bytes,stream\n";
  for (std::size_t i = 1; i <= Player::kMaxLastingStreams + 1; ++i) {
    text += "alloc,1,4096," + std::to_string(i) + "\n";
    text += "free,1,," + std::to_string(i) + "\n";
  }
  const Trace trace = LoadBytes(text);
  const auto simulator = std::make_shared<Simulator>();
  ReplayOptions options;
  options.allocator.driver = simulator;
  Replayer replayer(trace, options);
  replayer.Run();
  CHECK(simulator->Calls(Simulator::Call::kCreateStream) >
        Player::kMaxLastingStreams);
  CHECK(simulator->LiveStreams() < 10);
}

TEST_CASE("Devices are renumbered only if the driver lacks them") {
  ReplayOptions options;
  const Trace one = LoadBytes("op,id,bytes,device\nalloc,1,8,3\n");
  CHECK(Replay(one, options).pools.at(0).device == 3);
  options.allocator.driver = std::make_shared<Simulator>();
  CHECK(Replay(one, options).pools.at(0).device == 0);
  const Trace two = LoadBytes("op,id,bytes,device\nalloc,1,8,3\nalloc,2,8,0\n");
  CHECK_THROWS_WITH(Replay(two, options), Says("uses 2 devices"));
}

TEST_CASE("The figures are the driver's own, without the teardown") {
  const Trace trace =
      LoadTrace(CUCACHE_SOURCE_DIR "/bench/traces/kaldi-tdnn-infer.csv.gz");
  const auto simulator =
      std::make_shared<Simulator>(SimulatorOptions{.checked = false});
  ReplayOptions options;
  options.allocator.driver = simulator;
  options.allocator.source =
      GENERATE(Source::kSegments, Source::kMapped, Source::kDirect);
  options.repeat = 2;
  Replayer replayer(trace, options);
  const ReplayResult result = replayer.Run();
  CHECK(result.driver_calls == simulator->DriverCalls());
  CHECK(result.peak_held_bytes == simulator->PeakHeldBytes());
  CHECK(result.pools[0].peak_in_use_bytes == trace.peak_live_bytes);
  CHECK(result.pools[0].live_blocks == trace.leftovers.size());
}

TEST_CASE("Min capacity is found to half a percent") {
  // Without the cache, each block takes two whole pages.
  const Trace trace = LoadBytes(
      "op,id,bytes\nalloc,1,2097408\nalloc,2,2097408\nfree,1\nalloc,3,0\n");
  ReplayOptions options;
  options.allocator.cache_memory = false;
  const std::size_t least = MinCapacity(trace, options);
  CHECK(least >= 8 * kMiB);
  CHECK(least <= 8 * kMiB * 1.005);
  options.allocator.limit = 3 * kMiB;
  CHECK_THROWS_AS(MinCapacity(trace, options), OutOfMemory);
}

TEST_CASE("The model of expandable segments reserves what PyTorch did") {
  // As PyTorch 2.16 reported for the same programs, over the stand-in.
  const auto [name, reserved] = GENERATE(std::pair("serve", 5'295'308'800UL),
                                         std::pair("fsdp", 26'449'281'024UL));
  const Trace trace = LoadTrace(
      fmt::format(CUCACHE_SOURCE_DIR "/bench/traces/pytorch/{}.csv.gz", name));
  CHECK(ReservedIfExpandable(trace, 0) == reserved);
  // With less room it unmaps pages, but it cannot do with less than is live.
  CHECK(ReservedIfExpandable(trace, 0, reserved - 1) < reserved);
  CHECK_FALSE(ReservedIfExpandable(trace, 0, trace.peak_live_bytes - 1));
}

TEST_CASE("A profile catches a peak that lasts one event") {
  std::string text = "op,id,bytes\n";
  for (int i = 0; i < 5000; ++i) {
    text += i == 1234 ? "alloc,1,9000000\nfree,1\n" : "alloc,1,256\nfree,1\n";
  }
  const Trace trace = LoadBytes(text);
  const PoolProfile pool = ProfileTrace(trace, {}).pools.at(0);
  CHECK(pool.samples.size() <= Profile::kSlices + 2);
  CHECK(pool.moment.live_bytes == trace.peak_live_bytes);
  CHECK(std::count_if(pool.samples.begin(), pool.samples.end(),
                      [](auto& at) { return at.in_use_bytes > 256; }) == 1);
}

TEST_CASE("The address map shows a stitched block once, with its tag") {
  // The last block fits only in the holes that the others leave.
  std::string text = "op,id,bytes,tag\n";
  for (int i = 0; i < 16; ++i)
    text += fmt::format("alloc,{},{},\n", i, 32 * kMiB);
  for (int i = 0; i < 16; i += 2) text += fmt::format("free,{}\n", i);
  text += fmt::format("alloc,99,{},large\n", 260 * kMiB);
  const Trace trace = LoadBytes(text);
  ReplayOptions options;
  options.allocator.source = Source::kMapped;
  options.capacity = 520 * kMiB;
  Replayer replayer(trace, options);
  replayer.Run();
  const std::vector<BlockInfo> blocks = replayer.allocator().Blocks();
  REQUIRE(std::ranges::count(blocks, true, &BlockInfo::stitched) == 1);

  const Profile profile = ProfileTrace(trace, options);
  std::size_t shown = 0;
  std::size_t large = 0;
  for (const Span& span : profile.pools.at(0).moment.layout) {
    shown += span.bytes;
    if (trace.tags[span.tag] == "large") large += span.bytes;
  }
  CHECK(shown == profile.result.pools[0].held_bytes);
  CHECK(large == 260 * kMiB);
}

TEST_CASE("The page stays under 5 MB with every part full of long names") {
  std::string text = "op,id,bytes,device,tag,stack\n";
  const std::string name(300, '<');
  constexpr int kStacks = 1500;
  for (int i = 1; i <= kStacks; ++i) {
    text += fmt::format("frame,{},,,{}{},{}\n", i, name, i,
                        i % 3 == 1 ? "" : std::to_string(i - 1));
  }
  for (int i = 0; i < 5 * 1400; ++i) {
    text +=
        fmt::format("alloc,{},2097152,{},{},{}\n", i, i % 5, name, i / 5 + 1);
  }
  const Trace trace = LoadBytes(text);
  ReplayOptions options;
  options.allocator.source = Source::kDirect;
  Diagnosis diagnosis = Diagnose(trace, options);
  diagnosis.profile = ProfileTrace(trace, options);
  const std::string page = RenderPage(trace, trace, diagnosis);
  CHECK(page.size() > 3'000'000);
  CHECK(page.size() < 5'000'000);
}

}  // namespace
}  // namespace cucache::trace
