// The subcommands that read a trace.
#pragma once

#include "tools/cli/command.h"

namespace cucache::cli {

Command ReplayCommand();
Command ConvertCommand();
Command ReportCommand();

}  // namespace cucache::cli
