#pragma once

#include "tools/cli/command.h"

namespace cucache::cli {

// cucache devices: lists the devices, and those that criteria would choose.
Command DevicesCommand();

}  // namespace cucache::cli
