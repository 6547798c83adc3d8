// Each function adds one subcommand to the parser, which also runs it.
#pragma once

#include <CLI/CLI.hpp>
#include <span>

namespace cucache::cli {

// Exit statuses. OutOfMemory gives the first and any other exception the
// second, with its message. CLI::RuntimeError gives any status, silently.
inline constexpr int kDoesNotFit = 1;
inline constexpr int kBadInput = 2;

void AddReplayCommand(CLI::App& app);
void AddConvertCommand(CLI::App& app);
void AddReportCommand(CLI::App& app);
void AddPackCommand(CLI::App& app);
void AddDevicesCommand(CLI::App& app);
// `rest` is the command line from its first -- on, which the parser is not
// shown.
void AddRunCommand(CLI::App& app, std::span<char*> rest);

}  // namespace cucache::cli
