// Allocation, copies and fills.
#include <cstring>
#include <vector>

#include "tools/standin/runtime.h"

namespace standin {
namespace {

cudaError_t Allocate(MemoryKind kind, size_t bytes, void** pointer) {
  return Unsafe([&](Gpu& gpu, int device) {
    if (bytes > 0 || kind == MemoryKind::kManaged) {
      return gpu.Allocate(device, kind, bytes, pointer);
    }
    // For size 0, cudaMallocHost may leave the pointer unwritten.
    if (kind == MemoryKind::kDevice) *pointer = nullptr;
    return gpu.Note();
  });
}

cudaError_t Release(MemoryKind kind, void* pointer) {
  if (pointer == nullptr) return Ignored();
  return Unsafe([&](Gpu& gpu, int device) {
    if (sim::Machine& m = gpu.machine(); m.options.checked) {
      const std::lock_guard lock(m.mutex);
      if (FreeGraphBlock(m, pointer)) return Status::kSuccess;
    }
    return gpu.Release(device, kind, pointer);
  });
}

cudaPointerAttributes Attributes(Gpu& gpu, const void* pointer) {
  sim::Machine& m = gpu.machine();
  const std::lock_guard lock(m.mutex);
  cudaPointerAttributes found{};
  found.device = cudaInvalidDeviceId;
  found.hostPointer = const_cast<void*>(pointer);
  const sim::Allocation* allocation = m.memory.Around(pointer);
  if (allocation == nullptr) return found;
  const int device = allocation->origin == sim::Origin::kReservation
                         ? m.memory.MappedDevice(pointer)
                         : allocation->device;
  if (device < 0) return found;
  found.type =
      std::array{cudaMemoryTypeDevice, cudaMemoryTypeHost,
                 cudaMemoryTypeManaged}[static_cast<int>(allocation->kind)];
  found.device = device;
  found.devicePointer = found.hostPointer;
  if (found.type == cudaMemoryTypeDevice) found.hostPointer = nullptr;
  return found;
}

// A blocking copy waits, unless it is from device to device.
cudaError_t CopyAndWait(void* to, size_t to_pitch, const void* from,
                        size_t from_pitch, size_t width, size_t height,
                        cudaStream_t stream) {
  return InContext([&](Gpu& gpu, int device) {
    const Status status =
        height == 1 && to_pitch == width && from_pitch == width
            ? gpu.Copy(device, to, from, width, stream)
            : gpu.Copy2D(device, to, to_pitch, from, from_pitch, width, height,
                         stream);
    if (Failed(status) ||
        (Attributes(gpu, to).type == cudaMemoryTypeDevice &&
         Attributes(gpu, from).type == cudaMemoryTypeDevice)) {
      return status;
    }
    return gpu.SynchronizeStream(device, stream);
  });
}

// From pageable memory to a device, cudaMemcpy returns once the source is
// staged, and the device gets it later.
cudaError_t BlockingCopy(void* to, const void* from, size_t bytes,
                         cudaStream_t stream) {
  return InContext([&](Gpu& gpu, int device) {
    const cudaPointerAttributes target = Attributes(gpu, to);
    if (target.type != cudaMemoryTypeDevice || target.device != device ||
        Attributes(gpu, from).type != cudaMemoryTypeUnregistered) {
      return static_cast<Status>(
          CopyAndWait(to, bytes, from, bytes, bytes, 1, stream));
    }
    Status status = gpu.SynchronizeStream(device, stream);
    if (Failed(status)) return status;
    const char* source = static_cast<const char*>(from);
    status = gpu.Launch(device, stream, {Gpu::Writes(to, bytes)},
                        [to, staged = std::vector(source, source + bytes)] {
                          std::ranges::copy(staged, static_cast<char*>(to));
                        });
    return status == Status::kIllegalAddress ? Status::kInvalidValue : status;
  });
}

cudaError_t Fill2D(void* to, size_t pitch, int value, size_t width,
                   size_t height, cudaStream_t stream) {
  return InContext([&](Gpu& gpu, int device) {
    if (width > pitch) return Status::kInvalidValue;
    char* start = static_cast<char*>(to);
    std::vector<sim::Use> rows;
    for (size_t i = 0; i < height; ++i) {
      rows.push_back(Gpu::Writes(start + i * pitch, width));
    }
    return gpu.Launch(device, stream, std::move(rows), [=] {
      for (size_t i = 0; i < height; ++i) {
        std::memset(start + i * pitch, value, width);
      }
    });
  });
}

}  // namespace
}  // namespace standin

using standin::Gpu;
using standin::implicit_stream;
using standin::InContext;
using standin::MemoryKind;
using standin::Status;

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return standin::Allocate(MemoryKind::kDevice, bytes, pointer);
}
cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return standin::Allocate(MemoryKind::kPinned, bytes, pointer);
}
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  const cudaError_t error =
      standin::Allocate(MemoryKind::kPinned, bytes, pointer);
  if (error == cudaSuccess && bytes > 0) {
    standin::sim::Machine& m = standin::running.load()->machine();
    const std::lock_guard lock(m.mutex);
    m.memory.At(*pointer)->flags = flags;
  }
  return error;
}
cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned) {
  return standin::Allocate(MemoryKind::kManaged, bytes, pointer);
}
cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width,
                            size_t height) {
  return standin::Unsafe([&](Gpu& gpu, int device) {
    if (width > 0 && height > 0) {
      return gpu.AllocatePitch(device, width, height, pointer, pitch);
    }
    *pointer = nullptr;
    *pitch = 0;
    return gpu.Note();
  });
}
cudaError_t cudaFree(void* pointer) {
  return standin::Release(MemoryKind::kDevice, pointer);
}
cudaError_t cudaFreeHost(void* pointer) {
  return standin::Release(MemoryKind::kPinned, pointer);
}
cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return standin::Unsafe([&](Gpu& gpu, int device) {
    return gpu.MemoryInfo(device, free_bytes, total_bytes);
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes,
                                     const void* pointer) {
  return InContext([&](Gpu& gpu, int) {
    *attributes = standin::Attributes(gpu, pointer);
    return gpu.Note();
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes,
                            cudaMemcpyKind, cudaStream_t stream) {
  return InContext([&](Gpu& gpu, int device) {
    return gpu.Copy(device, to, from, bytes, stream);
  });
}
cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from,
                                int from_device, size_t bytes,
                                cudaStream_t stream) {
  return InContext([&](Gpu& gpu, int device) {
    return gpu.CopyPeer(device, to, to_device, from, from_device, bytes,
                        stream);
  });
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from,
                              size_t from_pitch, size_t width, size_t height,
                              cudaMemcpyKind, cudaStream_t stream) {
  return InContext([&](Gpu& gpu, int device) {
    return gpu.Copy2D(device, to, to_pitch, from, from_pitch, width, height,
                      stream);
  });
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes,
                            cudaStream_t stream) {
  return InContext([&](Gpu& gpu, int device) {
    return gpu.Fill(device, to, value, bytes, stream);
  });
}
cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width,
                              size_t height, cudaStream_t stream) {
  return standin::Fill2D(to, pitch, value, width, height, stream);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes,
                       cudaMemcpyKind) {
  return standin::BlockingCopy(to, from, bytes, implicit_stream);
}
cudaError_t cudaMemcpyPeer(void* to, int to_device, const void* from,
                           int from_device, size_t bytes) {
  // It is ordered with all the work of both devices, before it and after it.
  const auto finish = [] {
    return InContext([](Gpu& gpu, int) {
      gpu.FinishWork();
      return Status::kSuccess;
    });
  };
  finish();
  const cudaError_t error =
      cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, nullptr);
  return error != cudaSuccess ? error : finish();
}
cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from,
                         size_t from_pitch, size_t width, size_t height,
                         cudaMemcpyKind) {
  return standin::CopyAndWait(to, to_pitch, from, from_pitch, width, height,
                              implicit_stream);
}
cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return cudaMemsetAsync(to, value, bytes, implicit_stream);
}
cudaError_t cudaMemset2D(void* to, size_t pitch, int value, size_t width,
                         size_t height) {
  return standin::Fill2D(to, pitch, value, width, height, implicit_stream);
}

}  // extern "C"
