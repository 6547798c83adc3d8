// The originals. Linked to the wrapper, or under `cucache run`, they are ways
// into cucache too.
#include <cub/util_allocator.cuh>

#include "test/differential/way.h"
#include "tools/standin/standin.h"

namespace differential {

namespace {

using CudaMalloc = NamesakeWay<cudaMalloc, cudaMallocHost, cudaMallocManaged,
                               cudaFree, cudaFreeHost>;

// A real cudaFree also waits for the other devices that can reach the block.
// The stand-in's does not, so the oracle adds that.
class WaitingForPeers final : public CudaMalloc {
 public:
  cudaError_t Free(const Block& block, cudaStream_t stream) override {
    cucache::Simulator& sim = standin::Device();
    if (sim.options().devices > 1) sim.SynchronizeDevice(1 - block.device);
    return CudaMalloc::Free(block, stream);
  }
};

}  // namespace

std::unique_ptr<Way> MakeWay(std::string_view name) {
  if (name == "cudaFree") return std::make_unique<WaitingForPeers>();
  if (name == "cudaMalloc") return std::make_unique<CudaMalloc>();
  if (name == "cudaMallocAsync") {
    return std::make_unique<AsyncWay<cudaMallocAsync, cudaFreeAsync>>();
  }
  if (name == "CUB")
    return std::make_unique<CubWay<cub::CachingDeviceAllocator>>();
  return nullptr;
}

}  // namespace differential
