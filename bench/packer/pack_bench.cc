// How tightly and how fast the packer packs; README.md here explains the
// output.
//
//   pack-bench [FOLDER [SEED]]
//
// FOLDER holds tables for `cucache pack`. One named NAME.CAPACITY.csv is a hard
// input and the rest are large. It exits 1 if a plan is invalid or a target is
// missed.
#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <ctime>
#include <filesystem>
#include <string>

#include "bench/packer/conflict_trial.h"
#include "bench/packer/problems.h"
#include "bench/packer/validator.h"
#include "tools/cli/pack_table.h"

namespace cucache::test {
namespace {

namespace fs = std::filesystem;

constexpr double kSecondsToFit = 5;
constexpr double kSecondsToShrink = 1;

struct Measured {
  Plan plan;
  double ratio = 0;  // To the validator's own bound.
  double wall = 0;
  double cpu = 0;
};

class Mean {
 public:
  void Add(double ratio) {
    logs_ += std::log(ratio);
    ++count_;
  }
  double Geometric() const { return std::exp(logs_ / count_); }

 private:
  double logs_ = 0;
  int count_ = 0;
};

double Ratio(std::size_t a, std::size_t b) {
  return static_cast<double>(a) / static_cast<double>(b);
}

Audit Validate(const PlanProblem& problem,
               const std::vector<std::size_t>& offsets) {
  Audit audit = AuditPlan(problem, offsets);
  if (!audit.fault.empty()) throw Error("invalid plan: " + audit.fault);
  return audit;
}

// Gives a manager the buffers one by one, with dependencies instead of
// lifetimes, and returns its real bytes after Pack() over the bound.
double ThroughManager(const PlanProblem& problem, PackStrategy strategy) {
  CuMemoryAllocator allocator(OptionsFor(std::make_shared<Simulator>()));
  VirtualManager manager(allocator, {}, strategy);
  std::vector<VirtualBuffer> buffers;
  for (const PlanBuffer& buffer : problem.buffers) {
    Dependencies dependencies;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (LiveTogether(buffer, problem.buffers[i]))
        dependencies.Add(buffers[i]);
    }
    buffers.push_back(manager.Allocate(buffer.bytes, dependencies));
  }
  manager.Pack();
  std::vector<std::size_t> addresses(buffers.size());
  std::ranges::transform(buffers, addresses.begin(), [](const auto& buffer) {
    return reinterpret_cast<std::uintptr_t>(buffer.data());
  });
  return Ratio(manager.GetStats().real_blocks.total_bytes,
               Validate(problem, addresses).peak_live);
}

class Bench {
 public:
  explicit Bench(std::uint64_t seed) : seed_(seed) {}

  void Large(const std::vector<fs::path>& files) {
    fmt::print("{:<20}{:>8} |{:>11}{:>8}{:>8}{:>9} |{:>10}\n", "large input",
               "buffers", "first plan", "wall s", "CPU s", "peak MB",
               "after 1 s");
    double worst = 0;
    double slowest = 0;
    for (const fs::path& file : files) {
      const PlanProblem problem = cli::ReadPackTable(file).problem;
      const Measured first = Measure(problem, 0);
      const double megabytes = PeakMegabytes();
      const Measured best = Measure(problem, kSecondsToShrink);
      fmt::print("{:<20}{:>8} |{:>11.4f}{:>8.3f}{:>8.3f}{:>9.0f} |{:>10.4f}\n",
                 file.filename().string(), problem.buffers.size(), first.ratio,
                 first.wall, first.cpu, megabytes, best.ratio);
      worst = std::max(worst, best.ratio);
      slowest = std::max(slowest, first.wall);
    }
    Target("worst total / bound", worst, 1.035);
    Target("slowest first plan, s", slowest, 2);
    Target("peak memory of the process, MB", PeakMegabytes(), 500);
  }

  void Hard(const std::vector<std::pair<fs::path, std::size_t>>& files) {
    fmt::print(
        "{:<16}{:>8} |{:>11}{:>8}{:>9} |{:>8}{:>8}{:>8}{:>9} |{:>12}{:>8}\n",
        "hard input", "buffers", "fit: wall s", "CPU s", "steps", "greedy",
        "1 s", "CPU s", "mirrored", "zero-offset", "offset");
    std::array<Mean, 5> means;
    double slowest = 0;
    for (const auto& [file, capacity] : files) {
      PlanProblem problem = cli::ReadPackTable(file).problem;
      const Measured best = Measure(problem, kSecondsToShrink);
      const std::array ratios{
          Measure(problem, 0).ratio, best.ratio,
          Measure(Mirrored(problem), kSecondsToShrink).ratio,
          ThroughManager(problem, PackStrategy::kZeroOffset),
          ThroughManager(problem, PackStrategy::kOffset)};
      for (std::size_t i = 0; i < means.size(); ++i) means[i].Add(ratios[i]);
      problem.capacity = capacity;
      const Measured fit = Measure(problem, kSecondsToFit);
      slowest =
          std::max(slowest, fit.plan.total <= capacity ? fit.wall : HUGE_VAL);
      fmt::print(
          "{:<16}{:>8} |{:>11.3f}{:>8.3f}{:>9} "
          "|{:>8.4f}{:>8.4f}{:>8.3f}{:>9.4f}"
          " |{:>12.4f}{:>8.4f}\n",
          file.filename().string(), problem.buffers.size(), fit.wall, fit.cpu,
          fit.plan.steps, ratios[0], ratios[1], best.cpu, ratios[2], ratios[3],
          ratios[4]);
    }
    fmt::print("{:<24} |{:>28} |{:>8.4f}{:>8.4f}{:>17.4f} |{:>12.4f}{:>8.4f}\n",
               "geometric mean", "", means[0].Geometric(), means[1].Geometric(),
               means[2].Geometric(), means[3].Geometric(),
               means[4].Geometric());
    Target("slowest fit, s", slowest, kSecondsToFit);
    Target("geometric mean of total / bound in 1 s", means[1].Geometric(),
           1.02);
  }

  void Dense() const {
    fmt::print("{:<16}{:>12}{:>8}\n", "dense buffers", "first plan", "CPU s");
    for (const int buffers : {10'000, 100'000, 300'000}) {
      const Measured first = Measure(DenseProblem(buffers, buffers), 0);
      fmt::print("{:<16}{:>12.4f}{:>8.2f}\n", buffers, first.ratio, first.cpu);
    }
    fmt::print("\n");
  }

  void Jigsaws() const {
    constexpr int kEach = 4;
    fmt::print("{:<16}{:>8}{:>8}{:>14}\n", "jigsaw pieces", "greedy", "1 s",
               "at the bound");
    for (const int pieces : {150, 300, 450}) {
      Mean greedy;
      Mean searched;
      int perfect = 0;
      for (int i = 0; i < kEach; ++i) {
        const PlanProblem problem = Jigsaw(pieces, pieces + i);
        const Measured best = Measure(problem, kSecondsToShrink);
        greedy.Add(Measure(problem, 0).ratio);
        searched.Add(best.ratio);
        perfect += best.plan.total == kJigsawBytes;
      }
      fmt::print("{:<16}{:>8.4f}{:>8.4f}{:>9} of {}\n", pieces,
                 greedy.Geometric(), searched.Geometric(), perfect, kEach);
    }
  }

  void ConflictGraphs() {
    constexpr int kGraphs = 100;
    int faults = 0;
    std::uint64_t pairs = 0;
    for (const PackStrategy strategy :
         {PackStrategy::kTrivial, PackStrategy::kZeroOffset,
          PackStrategy::kOffset}) {
      for (int i = 0; i < kGraphs; ++i) {
        ConflictTrial trial(strategy, seed_ * kGraphs + i);
        const std::string fault = trial.Run();
        if (!fault.empty()) fmt::print("graph {}: {}\n", i, fault);
        faults += !fault.empty();
        pairs += trial.pairs_checked();
      }
    }
    fmt::print(
        "{} random conflict graphs under each strategy, on the simulated "
        "device: {} writes to a dependency\n",
        kGraphs, pairs);
    Target("graphs with a fault", faults, 0);
  }

  bool met() const { return met_; }

 private:
  Measured Measure(const PlanProblem& problem, double seconds) const {
    const auto start = std::chrono::steady_clock::now();
    const std::clock_t cpu_start = std::clock();
    Measured result{
        PlanOffsets(problem, {PlanBudget::kNoLimit, seconds, seed_})};
    result.cpu = Ratio(std::clock() - cpu_start, CLOCKS_PER_SEC);
    result.wall =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
            .count();
    const Audit audit = Validate(problem, result.plan.offsets);
    if (audit.total != result.plan.total)
      throw Error("a plan's total is wrong");
    result.ratio = Ratio(audit.total, audit.peak_live);
    return result;
  }

  // As hard as the original, but new to the search: time runs backwards and the
  // buffers are shuffled.
  PlanProblem Mirrored(PlanProblem problem) const {
    for (PlanBuffer& buffer : problem.buffers) {
      const auto [first, last] = buffer.lifetime.value_or(Lifetime());
      buffer.lifetime = Lifetime{-last, -first};
    }
    Dice(seed_).Shuffle(problem.buffers);
    return problem;
  }

  static double PeakMegabytes() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
  }

  void Target(const char* what, double value, double most) {
    met_ &= value <= most;
    fmt::print("  {}: {:.5g}, at most {}: {}\n", what, value, most,
               value <= most ? "met" : "MISSED");
  }

  std::uint64_t seed_;
  bool met_ = true;
};

bool Run(const std::vector<std::string>& arguments) {
  std::vector<fs::path> files;
  if (!arguments.empty()) {
    files.assign(fs::directory_iterator(arguments[0]), {});
    std::ranges::sort(files);
  }
  std::vector<fs::path> large;
  std::vector<std::pair<fs::path, std::size_t>> hard;
  for (const fs::path& file : files) {
    const fs::path name = file.extension() == ".gz" ? file.stem() : file;
    if (name.extension() != ".csv") continue;
    const std::string suffix = name.stem().extension().string();
    if (suffix.size() > 1 &&
        suffix.find_first_not_of("0123456789", 1) == std::string::npos) {
      hard.emplace_back(file, std::stoull(suffix.substr(1)));
    } else {
      large.push_back(file);
    }
  }
  if (!arguments.empty() && large.empty() && hard.empty()) {
    throw Error(arguments[0] + " holds no .csv file");
  }

  Bench bench(arguments.size() > 1 ? std::stoull(arguments[1]) : 0);
  // First, so that the peak memory is theirs.
  if (!large.empty()) bench.Large(large);
  if (!hard.empty()) bench.Hard(hard);
  bench.Dense();
  bench.Jigsaws();
  bench.ConflictGraphs();
  return bench.met();
}

}  // namespace
}  // namespace cucache::test

int main(int argc, char** argv) {
  try {
    return cucache::test::Run({argv + 1, argv + argc}) ? 0 : 1;
  } catch (const std::exception& error) {
    fmt::print(stderr, "pack-bench: {}\n", error.what());
    return 1;
  }
}
