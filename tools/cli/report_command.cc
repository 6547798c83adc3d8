#include <iostream>
#include <memory>

#include "tools/cli/commands.h"
#include "tools/cli/progress_line.h"
#include "tools/cli/trace_arguments.h"
#include "trace/output_file.h"
#include "trace/page/page.h"

namespace cucache::cli {
namespace {

struct ReportArguments {
  TraceArguments input;
  AllocatorArguments allocator;
  std::string output;
  bool min_capacity = false;
};

// Whether thirty more replays take only a few seconds.
bool IsShort(const trace::Trace& loaded) {
  constexpr std::size_t kEventsPerHandOver = 30;
  std::size_t cost = loaded.events.size();
  for (std::size_t i = 1; i < loaded.events.size(); ++i) {
    if (loaded.events[i].thread != loaded.events[i - 1].thread) {
      cost += kEventsPerHandOver;
    }
  }
  return cost <= 500'000;
}

void Report(ReportArguments& arguments) {
  const std::string& input = arguments.input.path();
  trace::ReplayOptions options = arguments.allocator.Resolve(input);
  trace::OutputFile out(arguments.output, input);
  const trace::Trace loaded = arguments.input.Load();
  trace::Profile profile;
  {
    ProgressLine line;
    options.progress = line.callback();
    trace::MakeRoom(loaded, options);
    profile = trace::ProfileTrace(loaded, options,
                                  arguments.min_capacity || IsShort(loaded));
  }
  out.Write(trace::RenderPage(loaded, profile));
  out.Commit();
  std::cerr << "Wrote " << out.name() << " from " << trace::Describe(loaded)
            << ", replayed on " << trace::DescribeDevice(profile.result)
            << "\n";
}

}  // namespace

void AddReportCommand(CLI::App& app) {
  const auto given = std::make_shared<ReportArguments>();
  CLI::App& command =
      *app.add_subcommand("report", "Replay a trace and write a page of plots");
  command.add_option("-o,--output", given->output, "The page to write")
      ->type_name("OUT.html")
      ->required();
  command.add_flag(
      "--min-capacity", given->min_capacity,
      "Compare the sources and find the smallest device even for a long trace");
  given->input.AddTo(command);
  given->allocator.AddTo(command);
  command.callback([given] { Report(*given); });
}

}  // namespace cucache::cli
