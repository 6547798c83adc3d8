#pragma once

namespace cucache::detail {

// The major version of CUDA that the library was built for; 0 if none.
int ToolkitMajor();

// Whether the machine has an NVIDIA GPU, usable or not. If so, the simulator is
// no answer to a failure.
bool MachineHasGpu();

}  // namespace cucache::detail
