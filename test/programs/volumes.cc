// A box is cut from one volume into another, and then a volume takes the memory
// that a plain block had.
#include "test/programs/common.h"

int main() {
  Clutter();
  const cudaExtent extent{100, 20, 10};
  cudaPitchedPtr from{};
  cudaPitchedPtr to{};
  CUDA(cudaMalloc3D(&from, extent));
  CUDA(cudaMalloc3D(&to, extent));
  std::printf("pitch %zu, width %zu, height %zu\n", to.pitch, to.xsize,
              to.ysize);
  CUDA(cudaMemset3D(from, 7, extent));
  CUDA(cudaMemset3D(to, 1, extent));

  cudaMemcpy3DParms box{};
  box.srcPtr = from;
  box.dstPtr = to;
  box.dstPos = {10, 5, 8};
  box.extent = {50, 3, 2};
  box.kind = cudaMemcpyDeviceToDevice;
  CUDA(cudaMemcpy3D(&box));
  const auto at = [&](size_t x, size_t y, size_t z) {
    return static_cast<char*>(to.ptr) + (z * to.ysize + y) * to.pitch + x;
  };
  ExpectByte("the box's far corner", at(59, 7, 9), 7);
  ExpectByte("beside it", at(60, 7, 9), 1);
  ExpectByte("the slice before", at(59, 7, 7), 1);
  CUDA(cudaFree(from.ptr));
  CUDA(cudaFree(to.ptr));

  CUDA(cudaMalloc3D(&to, {1024, 1024, UseMostOfTheDevice() / kMiB}));
  CUDA(cudaFree(to.ptr));
  SHOW(cudaMalloc3D(&to, {0, 0, 0}));
}
