#include <fmt/core.h>

#include <iostream>
#include <memory>
#include <sstream>

#include "tools/cli/commands.h"
#include "tools/cli/progress_line.h"
#include "tools/cli/trace_arguments.h"
#include "trace/text.h"

namespace cucache::cli {
namespace {

using trace::Grouped;
using trace::JsonString;

struct ReplayArguments {
  TraceArguments input;
  AllocatorArguments allocator;
  std::uint64_t repeat = 1;
  bool min_capacity = false;
  bool json = false;
};

struct Outcome {
  trace::ReplayResult result;
  std::optional<std::size_t> min_capacity;
  std::string usage_report;
};

Outcome Measure(const trace::Trace& loaded, trace::ReplayOptions options,
                const ReplayArguments& arguments) {
  ProgressLine line;
  options.progress = line.callback();
  options.repeat = arguments.repeat;
  Outcome outcome;
  if (arguments.min_capacity) {
    outcome.min_capacity = trace::MinCapacity(loaded, options);
    trace::MakeRoom(loaded, options);
  }
  trace::Replayer replayer(loaded, options);
  try {
    outcome.result = replayer.Run();
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(
        error.what() +
        (outcome.min_capacity
             ? "\nThe smallest device that it fits is " +
                   FormatBytes(*outcome.min_capacity) + "."
             : "\n--min-capacity finds the smallest device that it fits."));
  }
  std::ostringstream report;
  replayer.allocator().PrintMemoryUsage(report);
  outcome.usage_report = report.str();
  return outcome;
}

void PrintText(const trace::Trace& loaded, const Outcome& outcome,
               const std::string& why_simulated) {
  const trace::ReplayResult& result = outcome.result;
  const auto line = [](std::string_view name, const std::string& value) {
    std::cout << fmt::format("{:<14}{}\n", name, value);
  };
  const auto against_live = [&](std::size_t bytes) {
    return fmt::format("{} ({}x live)", FormatBytes(bytes),
                       trace::Ratio(bytes, loaded.peak_live_bytes));
  };
  line("trace", trace::Describe(loaded));
  line("backend", fmt::format("{}: {}", Name(result.backend),
                              trace::DescribeDevice(result)));
  if (!why_simulated.empty()) line("", "(no GPU: " + why_simulated + ")");
  line("peak live", FormatBytes(loaded.peak_live_bytes));
  line("peak held", against_live(result.peak_held_bytes));
  if (outcome.min_capacity) {
    line("min capacity", against_live(*outcome.min_capacity) + ", simulated");
  }
  for (const trace::TracePool& pool : loaded.pools) {
    if (pool.peak_reserved_bytes == 0) continue;
    line("PyTorch held",
         fmt::format("{} on device {}{}", FormatBytes(pool.peak_reserved_bytes),
                     pool.device,
                     pool.older_bytes == 0
                         ? ""
                         : ", with " + FormatBytes(pool.older_bytes) +
                               " of older blocks that are not replayed"));
  }
  line("driver calls", Grouped(result.driver_calls));
  line("host time", fmt::format("{:.1f} ns per operation", result.ns_per_op));
  const std::size_t passes = result.passes.size();
  for (std::size_t i = 0; passes > 1 && i < passes; ++i) {
    if (i >= 9 && i + 1 < passes) continue;
    line("pass " + Grouped(i + 1),
         trace::Counted(result.passes[i].driver_calls, "driver call") +
             ", peak held " + against_live(result.passes[i].peak_held_bytes));
  }
  std::cout << "\n" << outcome.usage_report;
}

// "[a, b]", from what `format` makes of each index.
template <typename Format>
std::string JsonList(std::size_t count, Format format) {
  std::string list;
  for (std::size_t i = 0; i < count; ++i) {
    list += (i == 0 ? "\n    " : ",\n    ") + format(i);
  }
  return "[" + list + (count == 0 ? "]" : "\n  ]");
}

void PrintJson(const trace::Trace& loaded, const Outcome& outcome) {
  const trace::ReplayResult& result = outcome.result;
  std::string json;
  const auto field = [&](std::string_view key, const auto& value) {
    json +=
        fmt::format("{}\n  \"{}\": {}", json.empty() ? "{" : ",", key, value);
  };
  field("trace", JsonString(loaded.name));
  field("format", JsonString(loaded.format));
  field("backend", JsonString(Name(result.backend)));
  field("capacity_bytes", result.capacity_bytes);
  field("source", JsonString(Name(result.pools[0].source)));
  field("events", loaded.events.size());
  field("threads", loaded.threads);
  field("dropped_frees", loaded.dropped_frees);
  field("peak_live_bytes", loaded.peak_live_bytes);
  field("peak_held_bytes", result.peak_held_bytes);
  if (outcome.min_capacity) field("min_capacity_bytes", *outcome.min_capacity);
  field("driver_calls", result.driver_calls);
  field("ns_per_op", fmt::format("{:.2f}", result.ns_per_op));
  field("passes", JsonList(result.passes.size(), [&](std::size_t i) {
          return fmt::format(R"({{"driver_calls": {}, "peak_held_bytes": {}}})",
                             result.passes[i].driver_calls,
                             result.passes[i].peak_held_bytes);
        }));
  field("pools", JsonList(loaded.pools.size(), [&](std::size_t i) {
          const trace::TracePool& pool = loaded.pools[i];
          const CuAllocatorStats& stats = result.pools[i];
          return fmt::format(
              R"({{"device": {}, "kind": "{}", "peak_live_bytes": {}, )"
              R"("peak_held_bytes": {}, "driver_calls": {}, "hits": {}, )"
              R"("misses": {}, "fences": {}, "waits": {}{}}})",
              pool.device, Name(pool.kind), pool.peak_live_bytes,
              stats.peak_held_bytes, stats.driver_calls, stats.hits,
              stats.misses, stats.fences, stats.waits,
              pool.peak_reserved_bytes == 0
                  ? ""
                  : fmt::format(
                        R"(, "recorded_reserved_bytes": {}, "older_bytes": {})",
                        pool.peak_reserved_bytes, pool.older_bytes));
        }));
  field("warnings", JsonList(loaded.warnings.size(), [&](std::size_t i) {
          return JsonString(loaded.warnings[i]);
        }));
  std::cout << json << "\n}\n";
}

void Replay(ReplayArguments& arguments) {
  trace::ReplayOptions options =
      arguments.allocator.Resolve(arguments.input.path());
  // Standard output is one object and nothing else.
  if (arguments.json && options.allocator.report == "stdout") {
    options.allocator.report = "stderr";
  }
  const trace::Trace loaded = arguments.input.Load();
  const Outcome outcome = Measure(loaded, options, arguments);
  if (arguments.json) {
    PrintJson(loaded, outcome);
  } else {
    PrintText(loaded, outcome, arguments.allocator.why_simulated());
  }
}

}  // namespace

void AddReplayCommand(CLI::App& app) {
  const auto given = std::make_shared<ReplayArguments>();
  CLI::App& command = *app.add_subcommand(
      "replay", "Run a trace through the allocator and report");
  command.add_flag("--min-capacity", given->min_capacity,
                   "Also find the smallest device that it fits");
  command
      .add_option("--repeat", given->repeat,
                  "Play it N times, freeing what is live in between")
      ->type_name("N")
      ->transform(Count(1, 1'000'000));
  command.add_flag("--json", given->json, "Print one JSON object");
  given->input.AddTo(command);
  given->allocator.AddTo(command);
  command.callback([given] { Replay(*given); });
}

}  // namespace cucache::cli
