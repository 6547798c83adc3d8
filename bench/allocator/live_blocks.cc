// Whether time and bookkeeping grow with the number of live blocks.
#include <malloc.h>

#include <random>

#include "bench/allocator/benchmarks.h"
#include "bench/allocator/pass.h"
#include "bench/allocator/ways_in.h"

namespace bench {
namespace {

using benchmark::State;

constexpr std::size_t kRecent = 1000;
constexpr std::size_t kChurnOps = 1'000'000;

// Allocates `blocks` blocks of 256 B to 4 KiB. Then, in two stretches of
// kChurnOps, frees a random one of the last `window` of them and puts a block
// of a new random size in its place.
Workload Churn(std::size_t blocks, std::size_t window) {
  std::mt19937 random(1);
  Workload workload;
  workload.slots = blocks;
  workload.ops.reserve(blocks + 2 * kChurnOps);
  std::vector<std::size_t> sizes(blocks);
  const auto allocate = [&](std::uint32_t slot) {
    sizes[slot] = 256 * (1 + random() % 16);
    workload.ops.push_back({.bytes = sizes[slot], .rows = 1, .slot = slot});
  };
  for (std::uint32_t slot = 0; slot < blocks; ++slot) allocate(slot);
  while (workload.ops.size() < blocks + 2 * kChurnOps) {
    const std::uint32_t slot = blocks - 1 - random() % window;
    workload.ops.push_back({.bytes = sizes[slot], .slot = slot});
    allocate(slot);
  }
  return workload;
}

// What malloc has handed out, its own headers included.
double HeapBytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

void TimeChurn(State& state, cucache::Source source, std::size_t blocks,
               std::size_t window) {
  const Workload workload = Churn(blocks, window);
  Pass pass(EnterOnStream("", DefaultOptions(source)), workload);
  const double heap_before = HeapBytes();
  pass.MustAdvance(blocks + kChurnOps);
  for ([[maybe_unused]] auto iteration : state) pass.MustAdvance();
  state.counters["heap/block"] = (HeapBytes() - heap_before) / blocks;
  auto& cucache =
      static_cast<Loops<CucacheOnStreams>&>(pass.contestant()).allocator();
  state.counters["bookkeeping/block"] =
      static_cast<double>(cucache.get().GetStats().bookkeeping_bytes) / blocks;
  ReportTime(state, kChurnOps);
}

}  // namespace

void AddLiveBlocks() {
  using enum cucache::Source;
  for (const cucache::Source source : {kSegments, kMapped}) {
    const auto add = [source](const char* pattern, std::size_t blocks,
                              std::size_t window) {
      Add(std::string("live/") + Name(source) + "/" + std::to_string(blocks) +
              "/" + pattern,
          [=](State& state) { TimeChurn(state, source, blocks, window); })
          ->Iterations(1)
          ->Unit(benchmark::kMillisecond);
    };
    // With a thousand blocks the two patterns are the same.
    add("any", kRecent, kRecent);
    add("recent", 1'000'000, kRecent);
    add("any", 1'000'000, 1'000'000);
  }
}

}  // namespace bench
