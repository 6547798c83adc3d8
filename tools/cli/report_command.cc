#include <iostream>
#include <memory>

#include "tools/cli/commands.h"
#include "tools/cli/progress_line.h"
#include "tools/cli/trace_arguments.h"
#include "trace/output_file.h"
#include "trace/page/page.h"
#include "trace/replay/capacity.h"
#include "trace/replay/whole.h"

namespace cucache::cli {
namespace {

struct ReportArguments {
  TraceArguments input;
  AllocatorArguments allocator;
  std::string output;
  bool min_capacity = false;
};

void Report(ReportArguments& arguments) {
  const std::string& input = arguments.input.path();
  trace::ReplayOptions options = arguments.allocator.Resolve(input);
  options.with_tags =
      !options.allocator.report.empty() || !options.allocator.trace.empty();
  trace::OutputFile out(arguments.output, input);
  const trace::Trace recorded = arguments.input.Load();
  arguments.allocator.Inherit(recorded, options);
  const std::optional<trace::Trace> merged = trace::WholeProgram(recorded);
  const trace::Trace& whole = merged ? *merged : recorded;
  trace::Diagnosis diagnosis;
  {
    ProgressLine line;
    options.progress = line.callback();
    trace::ChooseDevice(whole, options);
    diagnosis = trace::Diagnose(
        whole, options,
        {.for_a_page = true, .thorough = arguments.min_capacity});
  }
  out.Write(trace::RenderPage(recorded, whole, diagnosis));
  out.Commit();
  std::cerr << "Wrote " << out.name() << " from " << trace::Describe(recorded)
            << ", replayed on "
            << trace::DescribeDevice(diagnosis.profile.result) << "\n";
  const std::string& error = diagnosis.profile.error;
  if (!error.empty()) throw OutOfMemory(error);
}

}  // namespace

void AddReportCommand(CLI::App& app) {
  const auto given = std::make_shared<ReportArguments>();
  CLI::App& command = *app.add_subcommand(
      "report", "Write a page that shows where a trace's memory goes");
  command.add_option("-o,--output", given->output, "The page to write")
      ->type_name("OUT.html")
      ->required();
  command.add_flag(
      "--min-capacity", given->min_capacity,
      "Search closely, and compare the sources, even for a long trace");
  given->input.AddTo(command);
  given->allocator.AddTo(command);
  command.callback(
      [given] { given->input.NamingTheFile([&] { Report(*given); }); });
}

}  // namespace cucache::cli
