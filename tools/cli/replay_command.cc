#include <algorithm>
#include <iostream>
#include <memory>
#include <sstream>

#include "tools/cli/commands.h"
#include "tools/cli/progress_line.h"
#include "tools/cli/replay_output.h"
#include "tools/cli/trace_arguments.h"
#include "trace/replay/capacity.h"
#include "trace/replay/whole.h"

namespace cucache::cli {
namespace {

struct ReplayArguments {
  TraceArguments input;
  AllocatorArguments allocator;
  std::uint64_t repeat = 1;
  bool min_capacity = false;
  bool no_verdict = false;
  bool json = false;
};

// Passes on the simulator until it is warm: ten, as in the benchmarks, or fewer
// for a long trace. They leave the user's report and recording alone.
std::vector<trace::ReplayResult::Pass> WarmUp(
    const trace::Trace& recorded, trace::ReplayOptions options,
    std::vector<std::string>& warnings) {
  constexpr std::size_t kMostEvents = 5'000'000;
  options = trace::ForTrial(options);
  options.as_recorded = false;
  options.repeat = std::clamp<std::size_t>(
      kMostEvents / (recorded.events.size() + 1), 2, 10);
  const trace::SilentStderr silence;
  trace::Replayer replayer(recorded, options);
  try {
    replayer.Run();
  } catch (const OutOfMemory&) {
    warnings.push_back(
        "pass " + std::to_string(replayer.passes().size() + 1) +
        " runs out of memory, so the warm figures stop before it");
  }
  return replayer.passes();
}

// Replays the recorded events alone. Gives the size of the device.
std::size_t Measure(const trace::Trace& recorded,
                    const trace::ReplayOptions& options,
                    ReplayOutcome& outcome) {
  trace::Replayer replayer(recorded, options);
  try {
    outcome.result = replayer.Run();
  } catch (const OutOfMemory& error) {
    outcome.error = error.what();
    return replayer.ResultSoFar().capacity_bytes;
  }
  std::ostringstream report;
  replayer.allocator().PrintMemoryUsage(report);
  outcome.usage_report = report.str();
  return outcome.result->capacity_bytes;
}

// The times are to be those of a program that is not being recorded.
void TimeWithHits(const trace::Trace& recorded, trace::ReplayOptions options,
                  trace::ReplayResult& result) try {
  options = trace::ForTrial(options);
  options.as_recorded = false;
  const trace::SilentStderr silence;
  const trace::ReplayResult timed = trace::Replay(recorded, options);
  result.ns_per_op = timed.ns_per_op;
  result.passes[0].priced_ns_per_op = timed.passes[0].priced_ns_per_op;
} catch (const OutOfMemory&) {
  return;  // Then the slower times stand.
}

std::optional<std::size_t> MinCapacityIfAny(const trace::Trace& recorded,
                                            trace::ReplayOptions options) try {
  options.as_recorded = false;
  return trace::MinCapacity(recorded, options);
} catch (const OutOfMemory&) {
  return std::nullopt;  // The replay fails too, and says why.
}

ReplayOutcome Examine(const trace::Trace& recorded, const trace::Trace& whole,
                      trace::ReplayOptions options,
                      const ReplayArguments& arguments) {
  ProgressLine line;
  options.progress = line.callback();
  options.repeat = arguments.repeat;
  // Several passes are for timing, and a GPU's timing is its own.
  options.as_recorded &=
      options.repeat == 1 && options.allocator.backend == Backend::kSim;
  trace::ReplayOptions trial = trace::ForTrial(options);
  trial.repeat = 1;
  ReplayOutcome outcome;
  if (arguments.no_verdict) outcome.notes = trace::MissingParts(recorded);
  if (arguments.min_capacity) {
    outcome.min_capacity = MinCapacityIfAny(recorded, options);
  }
  const bool sized = options.capacity != 0;
  if (!trace::ChooseDevice(recorded, options)) {
    outcome.notes.push_back(
        "with these settings the recorded events do not fit the program's own "
        "device, so their figures are for a larger one");
  }
  const std::size_t device = Measure(recorded, options, outcome);
  if (!arguments.no_verdict) {
    if (!outcome.result) {
      trial.capacity = device;
    } else if (&whole == &recorded) {
      trial.capacity = options.capacity;
      trial.with_limits = options.with_limits;
    }
    trace::ChooseDevice(whole, trial);
    {
      const trace::SilentStderr silence;
      outcome.diagnosis =
          trace::Diagnose(whole, trial, {.thorough = arguments.min_capacity});
    }
    const trace::Diagnosis& diagnosis = *outcome.diagnosis;
    if (!diagnosis.profile.error.empty()) {
      outcome.error = diagnosis.profile.error;
    } else if (!outcome.result && &whole != &recorded && sized) {
      // The whole program is what must fit. Its recorded part is placed in
      // other ways, and by chance may not.
      outcome.error.clear();
      options.capacity *= 2;
      Measure(recorded, options, outcome);
    }
  }
  if (!outcome.result || recorded.events.empty()) return outcome;
  if (options.as_recorded) TimeWithHits(recorded, options, *outcome.result);
  if (outcome.result->backend == Backend::kSim)
    outcome.priced = outcome.result->passes;
  if (outcome.priced.size() < 2 && !arguments.no_verdict) {
    options.capacity = outcome.result->capacity_bytes;
    outcome.priced = WarmUp(recorded, options, outcome.notes);
  }
  return outcome;
}

void Replay(ReplayArguments& arguments) {
  trace::ReplayOptions options =
      arguments.allocator.Resolve(arguments.input.path());
  // Standard output is one object and nothing else.
  if (arguments.json && options.allocator.report == "stdout") {
    options.allocator.report = "stderr";
  }
  const trace::Trace recorded = arguments.input.Load();
  arguments.allocator.Inherit(recorded, options);
  const std::optional<trace::Trace> merged =
      arguments.no_verdict ? std::nullopt : trace::WholeProgram(recorded);
  const trace::Trace& whole = merged ? *merged : recorded;
  ReplayOutcome outcome = Examine(recorded, whole, options, arguments);
  outcome.why_simulated = arguments.allocator.why_simulated();
  std::cout << (arguments.json ? ReplayJson : ReplayText)(recorded, whole,
                                                          outcome);
  if (!outcome.error.empty()) throw OutOfMemory(outcome.error);
}

}  // namespace

void AddReplayCommand(CLI::App& app) {
  const auto given = std::make_shared<ReplayArguments>();
  CLI::App& command = *app.add_subcommand(
      "replay", "Say what device a trace needs, why, and what it costs");
  command.add_flag(
      "--min-capacity", given->min_capacity,
      "Also find the smallest device for the recorded events alone");
  command.add_flag("--no-verdict", given->no_verdict,
                   "Only replay the recorded events, which is quicker");
  command
      .add_option("--repeat", given->repeat,
                  "Play it N times, freeing what is live in between")
      ->type_name("N")
      ->transform(Count(1, 1'000'000));
  command.add_flag("--json", given->json, "Print one JSON object");
  given->input.AddTo(command);
  given->allocator.AddTo(command);
  command.callback(
      [given] { given->input.NamingTheFile([&] { Replay(*given); }); });
}

}  // namespace cucache::cli
