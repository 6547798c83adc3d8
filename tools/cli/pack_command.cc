#include <fmt/format.h>

#include <cmath>
#include <iostream>
#include <memory>

#include "cucache/error.h"
#include "tools/cli/commands.h"
#include "tools/cli/pack_table.h"
#include "tools/cli/trace_arguments.h"
#include "trace/text.h"

namespace cucache::cli {
namespace {

// Without a limit the budget is in steps, so that the plan repeats. A capacity
// gets more, as the search ends once it is met and a miss is a failure.
constexpr std::uint64_t kDefaultSteps = 1'000'000;
constexpr std::uint64_t kDefaultStepsToFit = 10'000'000;

struct PackArguments {
  std::string input;
  std::string output;
  std::optional<std::size_t> capacity;
  std::optional<double> seconds;
  std::optional<std::uint64_t> steps;
  std::uint64_t seed = 0;
  trace::LoadOptions load;

  PlanBudget Budget() const {
    PlanBudget budget{capacity ? kDefaultStepsToFit : kDefaultSteps};
    if (seconds) budget = {PlanBudget::kNoLimit, *seconds};
    if (steps) budget.steps = *steps;
    budget.seed = seed;
    return budget;
  }
};

std::string WhyNoFit(const Plan& plan, std::size_t capacity) {
  if (plan.fit == Plan::Fit::kNotFound) {
    return fmt::format(
        "time ran out before a plan within {} bytes was found or ruled out. "
        "The best takes {}, and the bound is {}; raise --time-limit or --steps",
        capacity, plan.total, plan.lower_bound);
  }
  return fmt::format(
      "it is proved that no plan fits in {} bytes: {}. The best found takes {}",
      capacity,
      plan.lower_bound > capacity
          ? fmt::format("the lower bound is {}", plan.lower_bound)
          : "the search ruled out every one",
      plan.total);
}

std::string Summary(const Plan& plan) {
  const double ratio = plan.lower_bound == 0
                           ? 1
                           : static_cast<double>(plan.total) /
                                 static_cast<double>(plan.lower_bound);
  return fmt::format(
      "buffers  {}\ntotal    {} ({})\nbound    {} ({})\nratio    {:.4f}{}\n",
      plan.offsets.size(), plan.total, FormatBytes(plan.total),
      plan.lower_bound, FormatBytes(plan.lower_bound), ratio,
      plan.optimal ? " (optimal)" : "");
}

void Pack(const PackArguments& arguments) {
  trace::OutputFile out(arguments.output, arguments.input);
  PackTable table = ReadPackTable(arguments.input, arguments.load);
  for (const std::string& warning : table.warnings) {
    std::cerr << "cucache: " << table.name << ": " << warning << "\n";
  }
  table.problem.capacity = arguments.capacity;
  Plan plan;
  try {
    plan = PlanOffsets(table.problem, arguments.Budget());
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(table.name + ": " + error.what());
  }
  if (plan.fit != Plan::Fit::kFits) {
    throw OutOfMemory(table.name + ": " +
                      WhyNoFit(plan, arguments.capacity.value_or(0)));
  }
  WritePackTable(table, plan.offsets, out);
  out.Commit();
  const bool table_on_stdout =
      arguments.output == "-" || arguments.output == "/dev/stdout";
  (table_on_stdout ? std::cerr : std::cout) << Summary(plan);
}

void CheckSeconds(const std::string& text) {
  const double seconds = std::strtod(text.c_str(), nullptr);
  if (seconds < 0) throw InvalidArgument(trace::Quoted(text) + " is negative");
  if (text.empty() || !std::isfinite(seconds))
    throw InvalidArgument(trace::Quoted(text) + " is not a number");
}

}  // namespace

void AddPackCommand(CLI::App& app) {
  const auto given = std::make_shared<PackArguments>();
  const CLI::Validator any = Count(0, PlanBudget::kNoLimit);
  CLI::App& command = *app.add_subcommand(
      "pack", "Assign offsets to buffers with known lifetimes");
  command
      .add_option(
          "FILE", given->input,
          "A CSV file with the columns id, lower, upper and size; or a trace")
      ->type_name("")
      ->required();
  command
      .add_option("-o,--output", given->output, "The same table, with offsets")
      ->type_name("OUT.csv")
      ->required();
  command
      .add_option("--capacity", given->capacity,
                  "Stop at the first plan that fits this; exit 1 without one")
      ->type_name("SIZE")
      ->transform(Size());
  command
      .add_option("--time-limit", given->seconds,
                  "Search for this long; the first plan is always finished")
      ->type_name("SECONDS")
      ->transform(ReadBy(CheckSeconds));
  command
      .add_option(
          "--steps", given->steps,
          fmt::format("Search for N steps, which repeats exactly (default {}; "
                      "{} with --capacity; no limit with --time-limit)",
                      kDefaultSteps, kDefaultStepsToFit))
      ->type_name("N")
      ->transform(any);
  command.add_option("--seed", given->seed, "Of the search (default 0)")
      ->type_name("N")
      ->transform(any);
  AddLoadFlags(command, &given->load);
  command.callback([given] { Pack(*given); });
}

}  // namespace cucache::cli
