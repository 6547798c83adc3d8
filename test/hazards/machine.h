// The simulated machine under the random programs. With a CUDA toolkit they
// reach it through the shipped driver and the stand-in, and otherwise directly.
#pragma once

#include "cucache/options.h"
#include "cucache/simulator.h"

namespace hazards {

// Replaces the last machine, and directs `options` to the new one.
cucache::Simulator& NewMachine(const cucache::SimulatorOptions& machine,
                               cucache::CuAllocatorOptions* options);

// Whether cudaGetLastError would give an error. Only the stand-in has one.
bool ErrorIsPending();

}  // namespace hazards
