// The only code of the kernels that needs a GPU to run.
#include <cuda_runtime.h>

#include <type_traits>

#include "kernels/launch.h"

namespace cucache::detail {
namespace {

template <class Shared>
struct CudaTeam {
  template <class Work>
  __host__ __device__ void operator()(Work work) const {
#ifdef __CUDA_ARCH__
    work(static_cast<int>(threadIdx.x));
    if constexpr (!std::is_empty_v<Shared>) __syncthreads();
#else
    static_cast<void>(work);
#endif
  }
};

template <class Kernel>
__global__ __launch_bounds__(kThreads) void Run(const Kernel kernel,
                                                const Tiles tiles) {
  using Shared = typename Kernel::Shared;
  __shared__ Shared shared;
  RunBlock(kernel, {blockIdx.x, blockIdx.y}, {gridDim.x, gridDim.y}, tiles,
           shared, CudaTeam<Shared>());
}

}  // namespace

template <class Kernel>
Status Launch(const Kernel& kernel, StreamHandle stream) {
  Tiles tiles = kernel.tiles();
  const Tiles grid = GridFor(tiles);
  void* arguments[] = {const_cast<Kernel*>(&kernel), &tiles};
  // Unlike <<<>>> this returns its own result, so an error that the program has
  // pending is neither blamed on the launch nor cleared by it.
  const cudaError_t error = cudaLaunchKernel(
      Run<Kernel>, dim3(grid.x, grid.y), dim3(kThreads), arguments, 0, stream);
  if (error != cudaSuccess) cudaGetLastError();
  return static_cast<Status>(error);
}

CUCACHE_INSTANTIATE_KERNELS(float);
CUCACHE_INSTANTIATE_KERNELS(double);

}  // namespace cucache::detail
