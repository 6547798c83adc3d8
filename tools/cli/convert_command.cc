#include <iostream>
#include <memory>

#include "tools/cli/trace_arguments.h"
#include "tools/cli/trace_commands.h"
#include "trace/text.h"
#include "trace/write.h"

namespace cucache::cli {
namespace {

struct ConvertArguments {
  TraceArguments input;
  std::string output;
};

int Convert(const ConvertArguments& arguments) {
  trace::OutputFile out(arguments.output, arguments.input.path());
  const trace::Trace loaded = arguments.input.Load();
  trace::WriteTrace(loaded, out);
  out.Commit();
  std::cerr << "Wrote " << out.name() << " from " << trace::Describe(loaded)
            << "; peak live " << FormatBytes(loaded.peak_live_bytes) << "\n";
  return kSuccess;
}

}  // namespace

Command ConvertCommand() {
  const auto arguments = std::make_shared<ConvertArguments>();
  Command command{"convert",
                  "Write another tool's trace in cucache's format",
                  {OutputArgument("OUT.csv",
                                  "The trace to write; a name in .gz is "
                                  "gzipped, and - is standard output",
                                  &arguments->output)},
                  [arguments] { return Convert(*arguments); }};
  arguments->input.AddTo(command);
  return command;
}

}  // namespace cucache::cli
