#pragma once

#include "tools/cli/command.h"

namespace cucache::cli {

// cucache pack: assigns offsets to buffers with known lifetimes.
Command PackCommand();

}  // namespace cucache::cli
