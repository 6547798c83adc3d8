// The process's two drivers. Neither is ever destroyed, since static
// destructors may still free memory.
#include <strings.h>

#include <cstdlib>

#include "cucache/driver.h"
#include "cucache/error.h"
#include "cucache/simulator.h"
#include "driver/sim/environment.h"
#include "driver/toolkit.h"

#if CUCACHE_HAVE_CUDA
#include "driver/cuda/cuda_driver.h"
#endif

namespace cucache {
namespace {

Backend BackendFromEnvironment() {
  const char* name = std::getenv("CUCACHE_BACKEND");
  if (name == nullptr || *name == '\0') return Backend::kCuda;
  for (const Backend backend : {Backend::kCuda, Backend::kSim}) {
    if (strcasecmp(name, Name(backend)) == 0) return backend;
  }
  throw InvalidArgument("CUCACHE_BACKEND: '" + std::string(name) +
                        "' is not a backend; use cuda or sim");
}

std::shared_ptr<Driver> SimDriver() {
  static const auto& driver = *new std::shared_ptr<Driver>(
      std::make_shared<Simulator>(detail::sim::OptionsFromEnvironment()));
  return driver;
}

std::shared_ptr<Driver> CudaDriver() {
#if CUCACHE_HAVE_CUDA
  static const auto& driver =
      *new std::shared_ptr<Driver>(detail::MakeCudaDriver());
  return driver;
#else
  throw DriverError(Status::kNotSupported,
                    detail::MachineHasGpu()
                        ? "cucache was built without CUDA; build it again "
                          "where the CUDA toolkit is installed"
                        : "cucache was built without CUDA; set "
                          "CUCACHE_BACKEND=sim to use the simulated device");
#endif
}

}  // namespace

std::shared_ptr<Driver> GetDriver(Backend backend) {
  if (backend == Backend::kDefault) backend = BackendFromEnvironment();
  return backend == Backend::kSim ? SimDriver() : CudaDriver();
}

bool CudaAvailable(std::string* why_not) {
  std::string reason;
  try {
    const std::shared_ptr<Driver> driver = CudaDriver();
    int count = 0;
    const Status status = driver->DeviceCount(&count);
    if (status == Status::kSuccess && count > 0) return true;
    reason = driver->Describe(status == Status::kSuccess ? Status::kNoDevice
                                                         : status);
  } catch (const DriverError& error) {
    reason = error.what();
  }
  if (why_not != nullptr) *why_not = reason;
  return false;
}

}  // namespace cucache
