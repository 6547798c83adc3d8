// How loading, replaying and plotting grow with a trace's length.
#include <benchmark/benchmark.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "trace/page/page.h"
#include "trace/read/load.h"
#include "trace/replay/whole.h"

namespace cucache::trace {
namespace {

// A tree of calls, in which each frame calls three others.
constexpr int kFrames = 10'000;

// Sizes from 256 B to 4 MiB, and up to 5,000 live blocks, freed in random
// order. Each has one of 5,000 stacks, and the last request fails.
void WriteRandomTrace(const std::string& path, std::int64_t events) {
  std::ofstream out(path);
  std::mt19937 random(1);
  std::vector<std::int64_t> ids(5000);
  out << "op,id,bytes,tag,stack\nframe,1,,main,\n";
  for (int id = 2; id <= kFrames; ++id) {
    out << "frame," << id << ",,Function" << id << "()," << (id + 1) / 3
        << "\n";
  }
  for (std::int64_t i = 1; i <= events; ++i) {
    std::int64_t& id = ids[random() % ids.size()];
    if (id != 0) {
      out << "free," << id << ",,,\n";
      id = 0;
    } else {
      id = i;
      const std::size_t least = std::size_t{256} << random() % 14;
      out << "alloc," << id << "," << least + random() % least << ",,"
          << kFrames - random() % (kFrames / 2) << "\n";
    }
  }
  out << "fail,,1000000,,1\n";
}

// All that `cucache report` does, with the search for the device that is
// needed.
void LoadReplayAndPlot(benchmark::State& state) {
  const std::string path = std::filesystem::temp_directory_path() /
                           ("cucache-load-" + std::to_string(getpid()));
  WriteRandomTrace(path, state.range(0));
  std::size_t page_bytes = 0;
  for ([[maybe_unused]] const auto run : state) {
    const Trace trace = LoadTrace(path);
    const Trace whole = WholeProgram(trace).value();
    ReplayOptions options;
    options.with_tags = false;
    const Diagnosis diagnosis = Diagnose(whole, options, {.for_a_page = true});
    page_bytes = RenderPage(trace, whole, diagnosis).size();
  }
  std::filesystem::remove(path);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  state.counters["page_bytes"] = static_cast<double>(page_bytes);
  state.counters["peak_rss_bytes"] = 1024.0 * usage.ru_maxrss;
  state.SetItemsProcessed(state.iterations() * state.range(0));
}
BENCHMARK(LoadReplayAndPlot)
    ->RangeMultiplier(10)
    ->Range(100'000, 10'000'000)
    ->Iterations(1)
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace cucache::trace

BENCHMARK_MAIN();
