// cucache's memory and driver calls on the simulator: the tool with which a
// rule of the pool is judged.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <stdexcept>

#include "bench/footprint/table.h"
#include "bench/workloads/forms.h"
#include "bench/workloads/generated.h"

namespace bench {
namespace {

constexpr const char* kRecordings = CUCACHE_TRACES "/pytorch/";

constexpr const char* kUsage =
    R"(usage: footprint [LOAD...] [OPTION=VALUE...] [FLAG...]
LOAD is `recorded`, `pytorch` or `generated` (the default is all three), one of
their members, a trace, or a folder of traces. OPTION is one of the allocator's.
  --way=WAY      legacy (the default), stream, raw, deferred or streamless
  --smallest     search for the smallest device, which takes about 7 passes
  --passes=N     repeat each load, with one small block live throughout
  --jitter       move each distinct size by up to 10%, afresh in each pass
  --step         model the step time of the last pass
  --copies=N     add N copies of each trace, resized by 0.7 to 1.4
  --seeds=N      generate and jitter with seeds 1 to N
  --device=SIZE  the simulated device (default: 80GiB, or more for a big trace)
  --full=N       the percentage of it that a steady generated load fills (60)
  --blocks=N     the blocks that such a load allocates (60000)
  --busy=N       spread a generated load over N busy streams
  --csv          print CSV, without means
Columns:
  held, smallest, plain  the first pass's peak held, its smallest device, and
                         what plain cudaMalloc needs, each over the peak live
  vs_stock               that peak held over stock PyTorch's recorded one
  failures               requests that ran out of memory, in any pass
  calls, stalls, waits   of the first pass; waits are per 100 frees
  warm_ns                priced time for a block in the last pass, or in the
                         second half of the only one
  worst_ms               the priced driver calls of the worst single call
  last_*                 the same as above, for the last pass
  last_step              its modelled time over a costless allocator's, with
                         sized kernels and without the allocator's host time
Means are geometric for ratios and `calls`, and otherwise arithmetic.
)";

struct Choices {
  std::vector<std::string> loads;
  Trial trial;
  Recipe recipe;
  std::optional<std::size_t> device;
  std::size_t copies = 0;
  std::size_t seeds = 1;
  bool smallest = false;
  bool jitter = false;
  bool csv = false;
};

std::size_t Positive(const std::string& flag, std::string_view text) {
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number == 0) {
    throw std::runtime_error(flag + " needs a number above 0");
  }
  return number;
}

Way ParseWay(const std::string& name) {
  const std::map<std::string, Way> ways = {{"legacy", Way::kLegacy},
                                           {"stream", Way::kStream},
                                           {"raw", Way::kRaw},
                                           {"deferred", Way::kDeferred},
                                           {"streamless", Way::kStreamless}};
  if (!ways.contains(name)) {
    throw std::runtime_error("unknown way " + name + "; try --help");
  }
  return ways.at(name);
}

void Choose(const std::string& word, Choices& choices) {
  const std::string name = word.substr(0, word.find('='));
  const std::string value = word.substr(std::min(name.size() + 1, word.size()));
  if (word == "--smallest") {
    choices.smallest = true;
  } else if (word == "--jitter") {
    choices.jitter = true;
  } else if (word == "--step") {
    choices.trial.models_step = true;
  } else if (word == "--csv") {
    choices.csv = true;
  } else if (name == "--way") {
    choices.trial.way = ParseWay(value);
  } else if (name == "--passes") {
    choices.trial.passes = Positive(name, value);
  } else if (name == "--copies") {
    choices.copies = Positive(name, value);
  } else if (name == "--seeds") {
    choices.seeds = Positive(name, value);
  } else if (name == "--device") {
    choices.device = choices.recipe.capacity = cucache::ParseBytes(value);
    if (choices.recipe.capacity < kMiB) {
      throw std::runtime_error("--device needs at least 1MiB");
    }
  } else if (name == "--full") {
    choices.recipe.fullness = Positive(name, value) / 100.0;
  } else if (name == "--blocks") {
    choices.recipe.blocks = Positive(name, value);
  } else if (name == "--busy") {
    choices.recipe.busy_streams = Positive(name, value);
  } else if (word.starts_with('-')) {
    throw std::runtime_error("unknown flag " + word + "; try --help");
  } else if (name != word && !std::filesystem::exists(word)) {
    choices.trial.options.Set(name, value);
  } else {
    choices.loads.push_back(word);
  }
}

// 0 unless the trace is one of PyTorch's recordings. It is the third column.
std::size_t StockPeak(const std::filesystem::path& trace,
                      const std::string& name) {
  std::error_code unread;
  if (!equivalent(trace.parent_path(), kRecordings, unread)) return 0;
  std::ifstream peaks(kRecordings + std::string("peaks.csv"));
  for (std::string line; std::getline(peaks, line);) {
    if (line.starts_with(name + ',')) {
      return std::stoull(line.substr(line.find(',', name.size() + 1) + 1));
    }
  }
  return 0;
}

class Survey {
 public:
  explicit Survey(const Choices& choices)
      : choices_(choices), table_(choices.csv) {}

  // A set of loads has a summary of its own. Loads named singly share one.
  void Run() {
    for (const std::string& load : choices_.loads) {
      const std::vector<std::string> members = MembersOf(load);
      if (members.empty()) {
        AddLoad(load);
        continue;
      }
      table_.Summarize();
      for (const std::string& member : members) AddLoad(member);
      table_.Summarize();
    }
    table_.Summarize();
  }

 private:
  static std::vector<std::string> MembersOf(const std::string& load) {
    if (load == "generated") return GeneratedNames();
    if (load == "recorded") return TracesIn(CUCACHE_TRACES);
    if (load == "pytorch") return TracesIn(kRecordings);
    if (std::filesystem::is_directory(load)) return TracesIn(load);
    return {};
  }

  void AddLoad(const std::string& load) {
    if (std::ranges::count(GeneratedNames(), load) != 0) {
      for (Recipe recipe = choices_.recipe; recipe.seed <= choices_.seeds;
           ++recipe.seed) {
        AddRow(Generate(load, recipe), recipe.seed, 0);
      }
      return;
    }
    for (const char* folder : {CUCACHE_TRACES "/", kRecordings}) {
      const std::string path = folder + load + ".csv.gz";
      if (std::filesystem::exists(path)) return AddTrace(path);
    }
    AddTrace(load);
  }

  void AddTrace(const std::string& path) {
    Workload trace = LoadWorkload(path);
    trace.capacity = choices_.device.value_or(trace.capacity);
    AddSeeds(trace, choices_.jitter ? 0 : StockPeak(path, trace.name));
    for (std::size_t i = 1; i <= choices_.copies; ++i) {
      // Steps of the golden ratio spread any number of copies evenly.
      const double factor = 0.7 * std::exp2(std::fmod(i * 0.618034, 1));
      Workload copy = Resized(trace, factor);
      copy.name += '*' + std::to_string(factor).substr(0, 4);
      AddSeeds(copy, 0);
    }
  }

  void AddSeeds(const Workload& trace, std::size_t stock_bytes) {
    const std::size_t seeds = choices_.jitter ? choices_.seeds : 1;
    for (std::size_t seed = 1; seed <= seeds; ++seed) {
      AddRow(trace, seed, stock_bytes);
    }
  }

  void AddRow(const Workload& load, std::size_t seed, std::size_t stock_bytes) {
    Trial trial = choices_.trial;
    if (choices_.jitter) trial.jitter_seed = seed;
    table_.Add({load.name + (seed > 1 ? '#' + std::to_string(seed) : ""),
                Measure(load, trial),
                choices_.smallest ? FindSmallestDevice(load, trial) : 0,
                stock_bytes});
  }

  const Choices& choices_;
  Table table_;
};

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  bench::Choices choices;
  for (const std::string word : std::span(argv + 1, argv + argc)) {
    if (word == "--help") {
      std::fputs(bench::kUsage, stdout);
      return 0;
    }
    bench::Choose(word, choices);
  }
  choices.trial.options.Check();
  if (choices.loads.empty()) {
    choices.loads = {"recorded", "pytorch", "generated"};
  }
  std::cerr.rdbuf(nullptr);  // The allocator warns whenever it nears the brim.
  bench::Survey(choices).Run();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "footprint: %s\n", error.what());
  return 2;
}
