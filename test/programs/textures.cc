// Textures over blocks of odd sizes, which CUDA aligns well enough for that.
#include "test/programs/common.h"

namespace {

constexpr cudaChannelFormatDesc kFloats{32, 0, 0, 0,
                                        cudaChannelFormatKindFloat};

cudaError_t TryTexture(const cudaResourceDesc& resource) {
  const cudaTextureDesc sampling{};
  cudaTextureObject_t texture = 0;
  const cudaError_t error =
      cudaCreateTextureObject(&texture, &resource, &sampling, nullptr);
  return error != cudaSuccess ? error : cudaDestroyTextureObject(texture);
}

}  // namespace

int main() {
  Clutter();
  cudaResourceDesc resource{};
  for (size_t floats = kMiB / 4 + 50; floats < 2 * kMiB; floats += 300007) {
    resource.resType = cudaResourceTypeLinear;
    resource.res.linear = {NewBlock(4 * floats), kFloats, 4 * floats};
    CUDA(TryTexture(resource));
    CUDA(cudaMallocManaged(&resource.res.linear.devPtr, 4 * floats));
    CUDA(TryTexture(resource));
  }
  resource.res.linear = {NewBlock(2 * kMiB) + 4, kFloats, kMiB};
  SHOW(TryTexture(resource));

  for (size_t rows = 1; rows < 200; rows *= 3) {
    resource.resType = cudaResourceTypePitch2D;
    auto& image = resource.res.pitch2D = {nullptr, kFloats, 75, rows, 0};
    CUDA(cudaMallocPitch(&image.devPtr, &image.pitchInBytes, 4 * image.width,
                         rows));
    CUDA(TryTexture(resource));
  }

  resource = {};
  resource.resType = cudaResourceTypeArray;
  CUDA(cudaMallocArray(&resource.res.array.array, &kFloats, 64, 64,
                       cudaArraySurfaceLoadStore));
  SHOW(TryTexture(resource));
  cudaSurfaceObject_t surface = 0;
  CUDA(cudaCreateSurfaceObject(&surface, &resource));
  CUDA(cudaDestroySurfaceObject(surface));
}
