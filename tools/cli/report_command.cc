#include <iostream>
#include <memory>

#include "tools/cli/progress_line.h"
#include "tools/cli/trace_arguments.h"
#include "tools/cli/trace_commands.h"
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

int Report(ReportArguments& arguments) {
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
  return kSuccess;
}

}  // namespace

Command ReportCommand() {
  const auto arguments = std::make_shared<ReportArguments>();
  Command command{
      "report",
      "Replay a trace and write a page of plots",
      {OutputArgument("OUT.html", "The page to write", &arguments->output),
       {"--min-capacity", "",
        "Compare the sources and find the smallest device even for a long "
        "trace",
        [arguments](const std::string&) { arguments->min_capacity = true; }}},
      [arguments] { return Report(*arguments); }};
  arguments->input.AddTo(command);
  arguments->allocator.AddTo(command);
  return command;
}

}  // namespace cucache::cli
