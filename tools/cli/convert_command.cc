#include <iostream>
#include <memory>

#include "tools/cli/commands.h"
#include "tools/cli/trace_arguments.h"
#include "trace/text.h"
#include "trace/write.h"

namespace cucache::cli {
namespace {

struct ConvertArguments {
  TraceArguments input;
  std::string output;
};

void Convert(const ConvertArguments& arguments) {
  trace::OutputFile out(arguments.output, arguments.input.path());
  const trace::Trace loaded = arguments.input.Load();
  trace::WriteTrace(loaded, out);
  out.Commit();
  std::cerr << "Wrote " << out.name() << " from " << trace::Describe(loaded)
            << "; peak live " << FormatBytes(loaded.peak_live_bytes) << "\n";
}

}  // namespace

void AddConvertCommand(CLI::App& app) {
  const auto given = std::make_shared<ConvertArguments>();
  CLI::App& command = *app.add_subcommand(
      "convert", "Write another tool's trace in cucache's format");
  command
      .add_option("-o,--output", given->output,
                  "The trace to write; a name in .gz is gzipped, and - is "
                  "standard output")
      ->type_name("OUT.csv")
      ->required();
  given->input.AddTo(command);
  command.callback(
      [given] { given->input.NamingTheFile([&] { Convert(*given); }); });
}

}  // namespace cucache::cli
