// Volumes, arrays and textures. An array is plain rows, which take the device's
// memory as any allocation does. No kernel reads a texture, but one is made
// only where CUDA would make it.
#include <algorithm>
#include <vector>

#include "tools/standin/runtime.h"

struct cudaArray {
  cudaChannelFormatDesc format;
  cudaExtent extent;  // In elements; 0 for a dimension that it lacks.
  unsigned flags;
  cudaPitchedPtr rows;
};

struct cudaMipmappedArray {
  std::vector<cudaArray_t> levels;
};

namespace standin {
namespace {

size_t ElementBytes(const cudaChannelFormatDesc& format) {
  return (format.x + format.y + format.z + format.w) / 8;
}

size_t AtLeastOne(size_t count) { return std::max<size_t>(count, 1); }

// One side of a 3D copy, in bytes.
struct Corner {
  Corner(cudaArray_const_t array, const cudaPitchedPtr& plain, cudaPos at)
      : rows(array != nullptr ? array->rows : plain), position(at) {
    if (array != nullptr) position.x *= ElementBytes(array->format);
  }

  bool Holds(size_t width, const cudaExtent& extent) const {
    return position.x + width <= rows.pitch &&
           (extent.depth <= 1 || position.y + extent.height <= rows.ysize);
  }
  char* Slice(size_t z) const {
    return static_cast<char*>(rows.ptr) + position.x +
           ((position.z + z) * rows.ysize + position.y) * rows.pitch;
  }

  cudaPitchedPtr rows;
  cudaPos position;
};

// For cudaMemcpy3DParms, and its twin for peers.
template <typename Parameters>
cudaError_t CopyVolume(const Parameters& p, cudaStream_t stream,
                       bool blocking) {
  const cudaArray* array = p.dstArray != nullptr ? p.dstArray : p.srcArray;
  const size_t width =
      p.extent.width * (array ? ElementBytes(array->format) : 1);
  const Corner to(p.dstArray, p.dstPtr, p.dstPos);
  const Corner from(p.srcArray, p.srcPtr, p.srcPos);
  if (!to.Holds(width, p.extent) || !from.Holds(width, p.extent)) {
    return Refuse(Status::kInvalidValue);
  }
  cudaError_t error = cudaSuccess;
  for (size_t z = 0; z < p.extent.depth && error == cudaSuccess; ++z) {
    error = blocking
                ? cudaMemcpy2D(to.Slice(z), to.rows.pitch, from.Slice(z),
                               from.rows.pitch, width, p.extent.height,
                               cudaMemcpyDefault)
                : cudaMemcpy2DAsync(to.Slice(z), to.rows.pitch, from.Slice(z),
                                    from.rows.pitch, width, p.extent.height,
                                    cudaMemcpyDefault, stream);
  }
  return error;
}

// Here `x` is in bytes.
char* InArray(cudaArray_const_t array, size_t x, size_t y) {
  return static_cast<char*>(array->rows.ptr) + y * array->rows.pitch + x;
}

bool Bindable(const void* pointer) {
  cudaPointerAttributes memory{};
  return sim::AddressOf(pointer) % sim::kPitchAlignment == 0 &&
         cudaPointerGetAttributes(&memory, pointer) == cudaSuccess &&
         memory.devicePointer != nullptr;
}

bool Valid(const cudaResourceDesc& resource) {
  switch (resource.resType) {
    case cudaResourceTypeArray:
      return resource.res.array.array != nullptr;
    case cudaResourceTypeMipmappedArray:
      return resource.res.mipmap.mipmap != nullptr;
    case cudaResourceTypeLinear:
      return Bindable(resource.res.linear.devPtr);
    default:
      return Bindable(resource.res.pitch2D.devPtr) &&
             resource.res.pitch2D.pitchInBytes % kTexturePitchAlignment == 0;
  }
}

// A texture or a surface is the address of its description.
cudaResourceDesc* ResourceOf(unsigned long long object) {
  return static_cast<cudaResourceDesc*>(sim::PointerTo(object));
}

}  // namespace
}  // namespace standin

using standin::AtLeastOne;
using standin::Ignored;
using standin::InArray;
using standin::Refuse;
using standin::Status;

extern "C" {

cudaError_t cudaMalloc3D(cudaPitchedPtr* volume, cudaExtent extent) {
  size_t rows = 0;
  if (__builtin_mul_overflow(extent.height, extent.depth, &rows)) {
    return Refuse(Status::kOutOfMemory);
  }
  volume->xsize = extent.width;
  volume->ysize = extent.height;
  return cudaMallocPitch(&volume->ptr, &volume->pitch, extent.width, rows);
}

cudaError_t cudaMemset3DAsync(cudaPitchedPtr volume, int value,
                              cudaExtent extent, cudaStream_t stream) {
  const standin::Corner corner(nullptr, volume, {});
  cudaError_t error = cudaSuccess;
  for (size_t z = 0; z < extent.depth && error == cudaSuccess; ++z) {
    error = cudaMemset2DAsync(corner.Slice(z), volume.pitch, value,
                              extent.width, extent.height, stream);
  }
  return error;
}
cudaError_t cudaMemset3D(cudaPitchedPtr volume, int value, cudaExtent extent) {
  return cudaMemset3DAsync(volume, value, extent, standin::implicit_stream);
}

cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* p) {
  return standin::CopyVolume(*p, nullptr, true);
}
cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* p, cudaStream_t stream) {
  return standin::CopyVolume(*p, stream, false);
}
cudaError_t cudaMemcpy3DPeer(const cudaMemcpy3DPeerParms* p) {
  return standin::CopyVolume(*p, nullptr, true);
}
cudaError_t cudaMemcpy3DPeerAsync(const cudaMemcpy3DPeerParms* p,
                                  cudaStream_t stream) {
  return standin::CopyVolume(*p, stream, false);
}

cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w,
                                            cudaChannelFormatKind kind) {
  return {x, y, z, w, kind};
}

cudaError_t cudaMalloc3DArray(cudaArray_t* array,
                              const cudaChannelFormatDesc* format,
                              cudaExtent extent, unsigned flags) {
  const size_t width = extent.width * standin::ElementBytes(*format);
  if (width == 0) return Refuse(Status::kInvalidValue);
  cudaPitchedPtr rows{nullptr, width, width, AtLeastOne(extent.height)};
  const cudaError_t error =
      cudaMalloc(&rows.ptr, width * rows.ysize * AtLeastOne(extent.depth));
  if (error == cudaSuccess)
    *array = new cudaArray{*format, extent, flags, rows};
  return error;
}
cudaError_t cudaMallocArray(cudaArray_t* array,
                            const cudaChannelFormatDesc* format, size_t width,
                            size_t height, unsigned flags) {
  return cudaMalloc3DArray(array, format, {width, height, 0}, flags);
}
cudaError_t cudaFreeArray(cudaArray_t array) {
  if (array == nullptr) return Ignored();
  const cudaError_t error = cudaFree(array->rows.ptr);
  if (error == cudaSuccess) delete array;
  return error;
}

cudaError_t cudaArrayGetInfo(cudaChannelFormatDesc* format, cudaExtent* extent,
                             unsigned* flags, cudaArray_t array) {
  if (format != nullptr) *format = array->format;
  if (extent != nullptr) *extent = array->extent;
  if (flags != nullptr) *flags = array->flags;
  return Ignored();
}
cudaError_t cudaGetChannelDesc(cudaChannelFormatDesc* format,
                               cudaArray_const_t array) {
  *format = array->format;
  return Ignored();
}

cudaError_t cudaMallocMipmappedArray(cudaMipmappedArray_t* array,
                                     const cudaChannelFormatDesc* format,
                                     cudaExtent extent, unsigned levels,
                                     unsigned flags) {
  const auto halve = [](size_t& count) {
    count -= count > 1 ? (count + 1) / 2 : 0;
  };
  auto* made = new cudaMipmappedArray;
  while (made->levels.size() < AtLeastOne(levels)) {
    const cudaError_t error =
        cudaMalloc3DArray(&made->levels.emplace_back(), format, extent, flags);
    if (error != cudaSuccess) {
      cudaFreeMipmappedArray(made);
      return error;
    }
    halve(extent.width);
    halve(extent.height);
    if ((flags & (cudaArrayLayered | cudaArrayCubemap)) == 0)
      halve(extent.depth);
  }
  *array = made;
  return cudaSuccess;
}
cudaError_t cudaGetMipmappedArrayLevel(cudaArray_t* found,
                                       cudaMipmappedArray_const_t array,
                                       unsigned level) {
  if (level >= array->levels.size()) return Refuse(Status::kInvalidValue);
  *found = array->levels[level];
  return Ignored();
}
cudaError_t cudaFreeMipmappedArray(cudaMipmappedArray_t array) {
  if (array == nullptr) return Ignored();
  for (; !array->levels.empty(); array->levels.pop_back()) {
    if (const cudaError_t error = cudaFreeArray(array->levels.back()))
      return error;
  }
  delete array;
  return cudaSuccess;
}

cudaError_t cudaMemcpy2DToArray(cudaArray_t to, size_t x, size_t y,
                                const void* from, size_t pitch, size_t width,
                                size_t height, cudaMemcpyKind kind) {
  return cudaMemcpy2D(InArray(to, x, y), to->rows.pitch, from, pitch, width,
                      height, kind);
}
cudaError_t cudaMemcpy2DToArrayAsync(cudaArray_t to, size_t x, size_t y,
                                     const void* from, size_t pitch,
                                     size_t width, size_t height,
                                     cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(InArray(to, x, y), to->rows.pitch, from, pitch,
                           width, height, kind, stream);
}
cudaError_t cudaMemcpy2DFromArray(void* to, size_t pitch,
                                  cudaArray_const_t from, size_t x, size_t y,
                                  size_t width, size_t height,
                                  cudaMemcpyKind kind) {
  return cudaMemcpy2D(to, pitch, InArray(from, x, y), from->rows.pitch, width,
                      height, kind);
}
cudaError_t cudaMemcpy2DFromArrayAsync(void* to, size_t pitch,
                                       cudaArray_const_t from, size_t x,
                                       size_t y, size_t width, size_t height,
                                       cudaMemcpyKind kind,
                                       cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, pitch, InArray(from, x, y), from->rows.pitch,
                           width, height, kind, stream);
}
cudaError_t cudaMemcpy2DArrayToArray(cudaArray_t to, size_t to_x, size_t to_y,
                                     cudaArray_const_t from, size_t x, size_t y,
                                     size_t width, size_t height,
                                     cudaMemcpyKind kind) {
  return cudaMemcpy2DToArray(to, to_x, to_y, InArray(from, x, y),
                             from->rows.pitch, width, height, kind);
}
cudaError_t cudaMemcpyToArray(cudaArray_t to, size_t x, size_t y,
                              const void* from, size_t bytes,
                              cudaMemcpyKind kind) {
  return cudaMemcpy(InArray(to, x, y), from, bytes, kind);
}
cudaError_t cudaMemcpyFromArray(void* to, cudaArray_const_t from, size_t x,
                                size_t y, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpy(to, InArray(from, x, y), bytes, kind);
}

cudaError_t cudaCreateTextureObject(cudaTextureObject_t* texture,
                                    const cudaResourceDesc* resource,
                                    const cudaTextureDesc*,
                                    const cudaResourceViewDesc*) {
  if (!standin::Valid(*resource)) return Refuse(Status::kInvalidValue);
  *texture = standin::sim::AddressOf(new cudaResourceDesc(*resource));
  return Ignored();
}
cudaError_t cudaGetTextureObjectResourceDesc(cudaResourceDesc* resource,
                                             cudaTextureObject_t texture) {
  *resource = *standin::ResourceOf(texture);
  return Ignored();
}
cudaError_t cudaDestroyTextureObject(cudaTextureObject_t texture) {
  delete standin::ResourceOf(texture);
  return Ignored();
}

cudaError_t cudaCreateSurfaceObject(cudaSurfaceObject_t* surface,
                                    const cudaResourceDesc* resource) {
  if (resource->resType != cudaResourceTypeArray)
    return Refuse(Status::kInvalidValue);
  return cudaCreateTextureObject(surface, resource, nullptr, nullptr);
}
cudaError_t cudaDestroySurfaceObject(cudaSurfaceObject_t surface) {
  return cudaDestroyTextureObject(surface);
}

}  // extern "C"
