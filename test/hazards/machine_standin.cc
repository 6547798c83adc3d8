#include <cuda_runtime_api.h>

#include "test/hazards/machine.h"
#include "tools/standin/standin.h"

namespace hazards {

cucache::Simulator& NewMachine(const cucache::SimulatorOptions& machine,
                               cucache::CuAllocatorOptions* options) {
  options->backend = cucache::Backend::kCuda;
  return standin::Reset(machine);
}

bool ErrorIsPending() { return cudaPeekAtLastError() != cudaSuccess; }

}  // namespace hazards
