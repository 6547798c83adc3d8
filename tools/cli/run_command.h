#pragma once

#include "tools/cli/command.h"

namespace cucache::cli {

// cucache run: puts an unchanged program on cucache, by a preload library.
Command RunCommand();

}  // namespace cucache::cli
