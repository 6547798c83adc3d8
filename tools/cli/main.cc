// The cucache command: parses the arguments, runs one subcommand and turns its
// outcome into an exit status.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <new>

#include "cucache/error.h"
#include "tools/cli/command.h"
#include "tools/cli/devices_command.h"
#include "tools/cli/pack_command.h"
#include "tools/cli/run_command.h"
#include "tools/cli/trace_commands.h"

namespace cucache::cli {
namespace {

std::vector<Command> AllCommands() {
  std::vector<Command> commands;
  commands.push_back(RunCommand());
  commands.push_back(ReplayCommand());
  commands.push_back(ConvertCommand());
  commands.push_back(ReportCommand());
  commands.push_back(PackCommand());
  commands.push_back(DevicesCommand());
  return commands;
}

void AddArgument(const Argument& argument, CLI::App& parser) {
  const auto set = [&argument](const std::string& text) {
    try {
      argument.set(text);
    } catch (const Error& error) {
      const std::size_t comma = argument.names.rfind(',');
      throw InvalidArgument(argument.names.substr(comma + 1) + ": " +
                            error.what());
    }
  };
  if (argument.value.empty() && argument.names.starts_with('-')) {
    parser.add_flag_callback(
        argument.names, [set] { set(""); }, argument.help);
  } else {
    parser.add_option_function<std::string>(argument.names, set, argument.help)
        ->type_name(argument.value)
        ->multi_option_policy(argument.names.starts_with('-')
                                  ? CLI::MultiOptionPolicy::TakeLast
                                  : CLI::MultiOptionPolicy::Throw)
        ->required(argument.required);
  }
}

// The program's words are those that followed the flags, and then `rest`, which
// starts with the -- that CLI11 was not shown.
std::vector<std::string> ProgramWords(std::vector<std::string> words,
                                      char** rest, char** end) {
  if (words.empty()) return {std::min(rest + 1, end), end};
  if (words[0].starts_with('-')) {
    throw InvalidArgument("there is no flag " + words[0] +
                          "\nRun with --help for the usage.");
  }
  words.insert(words.end(), rest, end);
  return words;
}

int Run(int argc, char** argv) {
  const std::vector<Command> commands = AllCommands();
  CLI::App app("Tools of cucache, a caching allocator for CUDA.", "cucache");
  app.set_version_flag("--version", "cucache " CUCACHE_VERSION);
  app.footer(
      "Exit status: 0 for success, 1 if the work does not fit, 2 for bad "
      "input or usage.");
  app.require_subcommand(0, 1);
  char** const end = argv + argc;
  char** rest = end;
  for (const Command& command : commands) {
    CLI::App& parser = *app.add_subcommand(command.name, command.help);
    if (command.set_program && argc > 1 && argv[1] == command.name) {
      parser.prefix_command();
      rest = std::find(argv, end, std::string_view("--"));
    }
    for (const Argument& argument : command.arguments) {
      AddArgument(argument, parser);
    }
  }
  try {
    app.parse(static_cast<int>(rest - argv), argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    throw InvalidArgument(error.what() +
                          std::string("\nRun with --help for the usage."));
  }
  for (const Command& command : commands) {
    if (!app.got_subcommand(command.name)) continue;
    if (command.set_program) {
      command.set_program(ProgramWords(app.remaining(true), rest, end));
    }
    return command.run();
  }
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
    const int status = cli::Run(argc, argv);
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
