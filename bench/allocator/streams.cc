// The cost of each way to name a stream, on one thread and on many.
#include <array>
#include <atomic>
#include <chrono>
#include <latch>
#include <optional>
#include <thread>

#include "bench/allocator/benchmarks.h"
#include "bench/allocator/built_in_peers.h"
#include "bench/allocator/ways_in.h"

namespace bench {
namespace {

using benchmark::State;
using Clock = std::chrono::steady_clock;

// Each of these is one thread's way into a shared allocator.

struct Streamless {
  using Shared = CucacheStreamless;
  void* Malloc(std::size_t bytes) { return shared.get().Malloc(bytes); }
  void Free(void* pointer) { shared.get().Free(pointer); }
  Shared& shared;
};

struct OnLegacyStream {
  using Shared = CucacheStreamless;
  void* Malloc(std::size_t bytes) {
    return shared.get().Malloc(bytes, cucache::LegacyStream());
  }
  void Free(void* pointer) {
    shared.get().Free(pointer, cucache::LegacyStream());
  }
  Shared& shared;
};

struct OnStream {
  using Shared = CucacheStreamless;
  void* Malloc(std::size_t bytes) { return shared.get().Malloc(bytes, stream); }
  void Free(void* pointer) { shared.get().Free(pointer, stream); }
  Shared& shared;
  cucache::Stream stream{shared.get()};
};

struct OnRawStream {
  using Shared = CucacheStreamless;
  void* Malloc(std::size_t bytes) {
    return shared.get().Malloc(bytes, stream.get());
  }
  void Free(void* pointer) { shared.get().Free(pointer, stream.get()); }
  Shared& shared;
  RawStream stream{};
};

struct ProcessWide {
  using Shared = CucacheDropIn;  // Which empties the process-wide allocator.
  static void* Malloc(std::size_t bytes) { return cucache::Malloc(bytes); }
  static void Free(void* pointer) { cucache::Free(pointer); }
  Shared& shared;
};

struct CubStreamless {
  using Shared = Cub;
  void* Malloc(std::size_t bytes) { return shared.Malloc(bytes, nullptr); }
  void Free(void* pointer) { shared.Free(pointer, 0, nullptr); }
  Shared& shared;
};

struct CubOnStream {
  using Shared = Cub;
  void* Malloc(std::size_t bytes) { return shared.Malloc(bytes, stream.get()); }
  void Free(void* pointer) { shared.Free(pointer, 0, nullptr); }
  Shared& shared;
  RawStream stream{};
};

template <typename Form>
void TimeForm(State& state) {
  constexpr std::size_t kBytes = 4 << 10;
  typename Form::Shared shared;
  Form form{shared};
  for (int i = 0; i < 100; ++i) form.Free(form.Malloc(kBytes));
  const CallCounter calls;
  for ([[maybe_unused]] auto iteration : state) form.Free(form.Malloc(kBytes));
  calls.Report(state, 2.0 * state.iterations());
  ReportTime(state, 2);
}

// Small enough that CUB's default cache of 6 MiB holds 64 threads' worth.
constexpr std::array<std::size_t, 4> kRound = {512, 3000, 4096, 20000};

template <typename Form>
void Round(Form& form) {
  std::array<void*, kRound.size()> blocks;
  for (std::size_t i = 0; i < kRound.size(); ++i) {
    blocks[i] = form.Malloc(kRound[i]);
  }
  for (void* block : blocks) form.Free(block);
}

// Holds the threads together: all are warm before any is timed, and none ends
// before the counts are read.
struct Heat {
  explicit Heat(int threads) : warm(threads), stopped(threads) {}

  std::latch warm, start{1}, stopped, end{1};
  std::atomic<bool> stop = false;
  std::atomic<std::uint64_t> ops = 0;
};

template <typename Form>
void Work(typename Form::Shared& shared, Heat& heat) {
  Check(cudaSetDevice(0));
  Form form{shared};
  for (int i = 0; i < 100; ++i) Round(form);
  heat.warm.count_down();
  heat.start.wait();
  std::uint64_t rounds = 0;
  for (; !heat.stop.load(std::memory_order_relaxed); ++rounds) Round(form);
  heat.ops += rounds * 2 * kRound.size();
  heat.stopped.count_down();
  heat.end.wait();
}

std::optional<double> FencesAndWaits(Cub&) { return std::nullopt; }
std::optional<double> FencesAndWaits(CucacheStreamless& shared) {
  const cucache::CuAllocatorStats stats = shared.get().GetStats();
  return stats.fences + stats.waits;
}

// The threads run for a fixed time, many scheduler slices long. With a fixed
// amount of work, those without a core would simply run one after another.
template <typename Form>
void TimeThreads(State& state, int count) {
  typename Form::Shared shared;
  Heat heat(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  while (std::ssize(threads) < count) {
    threads.emplace_back([&] { Work<Form>(shared, heat); });
  }
  heat.warm.wait();
  const std::optional<double> before = FencesAndWaits(shared);
  const CallCounter calls;
  for ([[maybe_unused]] auto iteration : state) {
    const Clock::time_point start = Clock::now();
    heat.start.count_down();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    heat.stop = true;
    heat.stopped.wait();
    state.SetIterationTime(
        std::chrono::duration<double>(Clock::now() - start).count());
  }
  const double ops = heat.ops;
  calls.Report(state, ops);
  if (const std::optional<double> after = FencesAndWaits(shared)) {
    state.counters["fences+waits/1000op"] = (*after - *before) * 1000 / ops;
  }
  ReportTime(state, ops);
  heat.end.count_down();
}

template <typename Form>
void AddForm(const std::string& name) {
  Add("form/" + name, TimeForm<Form>);
}

template <typename Form>
void AddThreads(int count, const std::string& name) {
  Add("threads/" + std::to_string(count) + "/" + name,
      [count](State& state) { TimeThreads<Form>(state, count); })
      ->Iterations(1)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);
}

}  // namespace

void AddStreams() {
  AddForm<Streamless>("no-stream");
  AddForm<OnLegacyStream>("legacy-stream");
  AddForm<OnStream>("Stream");
  AddForm<OnRawStream>("raw-stream");
  AddForm<ProcessWide>("process-wide");
  if (Simulated()) {
    Add("form/process-wide-4-devices", [](State& state) {
      ResetDevice(kDefaultCapacity, 4);
      TimeForm<ProcessWide>(state);
    });
  }
  AddForm<CubStreamless>("cub-no-stream");
  AddForm<CubOnStream>("cub-stream");
  for (const int count : {2, 8, 64}) {
    AddThreads<Streamless>(count, "no-stream");
    AddThreads<OnLegacyStream>(count, "legacy-stream");
    AddThreads<OnStream>(count, "Stream");
    AddThreads<OnRawStream>(count, "raw-stream");
    AddThreads<CubStreamless>(count, "cub-no-stream");
    AddThreads<CubOnStream>(count, "cub-stream");
  }
}

}  // namespace bench
