#include "test/hazards/machine.h"

namespace hazards {

cucache::Simulator& NewMachine(const cucache::SimulatorOptions& machine,
                               cucache::CuAllocatorOptions* options) {
  static std::shared_ptr<cucache::Simulator> sim;
  options->driver = sim = std::make_shared<cucache::Simulator>(machine);
  return *sim;
}

bool ErrorIsPending() { return false; }

}  // namespace hazards
