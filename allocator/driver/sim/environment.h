#pragma once

#include "cucache/simulator.h"

namespace cucache::detail::sim {

// The defaults, changed by CUCACHE_SIM_DEVICES and CUCACHE_SIM_CAPACITY. Throws
// InvalidArgument, naming the variable.
SimulatorOptions OptionsFromEnvironment();

}  // namespace cucache::detail::sim
