// The allocator's benchmarks; docs/benchmarks.md describes each family.
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <thread>

#include "bench/allocator/benchmarks.h"
#include "bench/allocator/device.h"
#include "cucache/types.h"

namespace bench {
namespace {

void PrintUsage() {
  std::puts(
      "usage: allocator-bench [TRACE...] [FLAG...]\n"
      "  TRACE          default: every file in $CUCACHE_TRACE_DIR, or else in\n"
      "                 bench/traces\n"
      "  --max_ops=N    replay only the first N operations of each trace\n"
      "  --capacity=N   the simulated device's size (default: 80GiB, or 4\n"
      "                 times the trace's peak if that is more)\n"
      "  --peer=MODULE  add the contestants in a module built by tools/race\n"
      "  --rival        only print cudaMallocAsync's memory and time, and "
      "ours\n"
      "Google Benchmark's flags also apply, --benchmark_filter=REGEX above "
      "all.");
}

struct Arguments {
  std::vector<std::string> traces;
  std::vector<std::string> peers;
  std::size_t max_ops = SIZE_MAX;
  std::optional<std::size_t> capacity;
  bool rival = false;
};

Arguments Parse(std::span<char*> words) {
  Arguments arguments;
  for (const std::string_view word : words) {
    const std::string_view value = word.substr(word.find('=') + 1);
    if (word.starts_with("--peer=")) {
      arguments.peers.emplace_back(value);
    } else if (word.starts_with("--capacity=")) {
      arguments.capacity = cucache::ParseBytes(value);
    } else if (word.starts_with("--max_ops=")) {
      const auto [end, error] =
          std::from_chars(value.begin(), value.end(), arguments.max_ops);
      if (error != std::errc() || end != value.end() ||
          arguments.max_ops == 0) {
        throw std::runtime_error("--max_ops needs a number above 0");
      }
    } else if (word == "--rival") {
      arguments.rival = true;
    } else if (word.starts_with('-')) {
      throw std::runtime_error("unknown flag " + std::string(word) +
                               "; try --help");
    } else {
      arguments.traces.emplace_back(word);
    }
  }
  return arguments;
}

std::vector<std::string> RecordedTraces() {
  const char* chosen = std::getenv("CUCACHE_TRACE_DIR");
  return TracesIn(chosen != nullptr && *chosen != '\0' ? chosen
                                                       : CUCACHE_TRACES);
}

std::vector<Workload> LoadWorkloads(const Arguments& arguments) {
  std::vector<Workload> workloads;
  for (const std::string& path :
       arguments.traces.empty() ? RecordedTraces() : arguments.traces) {
    Workload workload = LoadWorkload(path, arguments.max_ops);
    workload.capacity = arguments.capacity.value_or(
        std::max(kDefaultCapacity, 4 * workload.peak_live_bytes));
    const std::string stem = workload.name;
    const auto clashes = [&](const Workload& other) {
      return other.name == workload.name;
    };
    for (int n = 2; std::ranges::any_of(workloads, clashes); ++n) {
      workload.name = stem + "-" + std::to_string(n);
    }
    std::string about = std::to_string(workload.ops.size()) + " operations, " +
                        cucache::FormatBytes(workload.peak_live_bytes) +
                        " live at the peak.";
    for (const std::string& note : workload.notes) about += " " + note;
    benchmark::AddCustomContext("trace/" + workload.name, about);
    workloads.push_back(std::move(workload));
  }
  return workloads;
}

int Main(const Arguments& arguments) {
  // Until a second thread starts, glibc's mutexes skip their atomics, as they
  // never do in a process that uses CUDA.
  std::thread([] {
    while (true) pause();
  }).detach();

  benchmark::AddCustomContext("device", DeviceName());
  const cucache::Prices& prices = ChosenPrices();
  benchmark::AddCustomContext(
      "async_ns_per_op",
      std::to_string(1000 * (prices.allocate_async + prices.release_async) /
                     2));
  ResetDevice();
  const std::vector<Workload> workloads = LoadWorkloads(arguments);
  if (arguments.rival) {
    PrintRivalry(workloads);
    return 0;
  }
  const std::vector<Entry> entries = Contestants(arguments.peers);
  AddTimes(entries, workloads);
  if (Simulated()) {
    AddMemory(entries, workloads);
    AddIrregular(entries, workloads, arguments.max_ops);
  }
  AddStreams();
  AddLiveBlocks();
  AddRecording(workloads);
  if (benchmark::RunSpecifiedBenchmarks() == 0) return 2;
  benchmark::Shutdown();
  return AnyFailed() ? 1 : 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv, bench::PrintUsage);
  try {
    return bench::Main(bench::Parse({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "allocator-bench: %s\n", error.what());
    return 2;
  }
}
