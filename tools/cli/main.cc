// The cucache command: parses the arguments, runs one subcommand and turns its
// outcome into an exit status.
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <new>

#include "cucache/error.h"
#include "tools/cli/commands.h"

namespace cucache::cli {
namespace {

int ParseAndRun(int argc, char** argv) {
  CLI::App app("Tools of cucache, a caching allocator for CUDA.", "cucache");
  app.set_version_flag("--version", "cucache " CUCACHE_VERSION_TEXT);
  app.footer(
      "Exit status: 0 for success, 1 if the work does not fit, 2 for bad "
      "input or usage.");
  app.require_subcommand(0, 1);
  app.option_defaults()->take_last();
  // CLI11 would take a program's words for its own, and split "[a,b]".
  char** const end = argv + argc;
  char** const rest = argc > 1 && argv[1] == std::string_view("run")
                          ? std::find(argv, end, std::string_view("--"))
                          : end;
  AddReplayCommand(app);
  AddConvertCommand(app);
  AddReportCommand(app);
  AddPackCommand(app);
  AddDevicesCommand(app);
  AddRunCommand(app, {rest, end});
  try {
    app.parse(static_cast<int>(rest - argv), argv);
  } catch (const CLI::RuntimeError& status) {
    return status.get_exit_code();
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    throw InvalidArgument(error.what() +
                          std::string("\nRun with --help for the usage."));
  }
  if (!app.get_subcommands().empty()) return 0;
  std::cerr << app.help();
  return kBadInput;
}

int Complain(const char* message, int status) {
  std::cerr << "cucache: " << message << "\n";
  return status;
}

}  // namespace
}  // namespace cucache::cli

int main(int argc, char** argv) {
  namespace cli = cucache::cli;
  // A write past the file size limit is then an error like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const int status = cli::ParseAndRun(argc, argv);
    if (std::cout.flush() && std::ferror(stdout) == 0) return status;
    return cli::Complain("cannot write to standard output", cli::kBadInput);
  } catch (const cucache::OutOfMemory& error) {
    return cli::Complain(error.what(), cli::kDoesNotFit);
  } catch (const std::bad_alloc&) {
    return cli::Complain("the input is too large for this computer's memory",
                         cli::kBadInput);
  } catch (const std::exception& error) {
    return cli::Complain(error.what(), cli::kBadInput);
  }
}
