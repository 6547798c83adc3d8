#include "cucache/matrix/cu_device.h"

#include <atomic>

#include "api/random.h"
#include "compute/blas.h"
#include "cucache/driver.h"
#include "kernels/elements.h"

namespace cucache {
namespace {

std::atomic<std::uint64_t> random_position{0};

Backend CurrentBackend() { return DefaultAllocator().driver()->backend(); }

Backend Choose(const std::string& use_gpu) {
  if (use_gpu == "no") return Backend::kSim;
  std::string why_not;
  if (use_gpu == "optional") {
    return CudaAvailable() ? CurrentBackend() : Backend::kSim;
  }
  if (use_gpu != "yes") {
    throw InvalidArgument(
        R"(SelectGpuId takes "yes", "no" or "optional", not ")" + use_gpu +
        '"');
  }
  if (CudaAvailable(&why_not)) return Backend::kCuda;
  throw DriverError(Status::kNoDevice, "a GPU is required: " + why_not);
}

}  // namespace

void SelectGpuId(const std::string& use_gpu) {
  const Backend backend = Choose(use_gpu);
  CuAllocatorOptions options = DefaultAllocator().options();
  // Without the toolkit there is no CUDA driver to ask for its backend.
  const bool has_driver = CUCACHE_HAVE_CUDA || options.driver != nullptr ||
                          options.backend == Backend::kSim;
  if (has_driver && backend == CurrentBackend()) return;
  options.backend = backend;
  options.driver = nullptr;
  DefaultAllocator().SetOptions(options);
}

void SetRandomSeed(std::uint64_t seed) {
  // Scrambled, or seed 1 would repeat seed 0's numbers one call later.
  random_position = detail::RandomBits(seed, 0);
}

std::uint64_t detail::NextRandomKey() {
  return RandomBits(0, random_position++);
}

void ReleaseBlasHandles() {
#if CUCACHE_HAVE_CUDA
  detail::DestroyCublasHandles();
#endif
}

CuDevice& CuDevice::Instantiate() {
  static CuDevice device;
  return device;
}

bool CuDevice::Enabled() const {
  return CudaAvailable() && CurrentBackend() == Backend::kCuda;
}

}  // namespace cucache
