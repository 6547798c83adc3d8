#pragma once

#include "cucache/simulator.h"

namespace cucache::detail::sim {

// The defaults, changed by the CUCACHE_SIM_ variables. Throws InvalidArgument,
// naming the variable.
SimulatorOptions OptionsFromEnvironment();

}  // namespace cucache::detail::sim
