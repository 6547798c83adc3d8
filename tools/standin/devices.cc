// The devices: what they say of themselves, and their settings. Each passes for
// an H100.
#include <cstdio>
#include <cstring>

#include "tools/standin/runtime.h"

namespace standin {
namespace {

cudaDeviceProp PropertiesOf(const cucache::SimulatorOptions& options,
                            int device) {
  cudaDeviceProp p{};
  std::strcpy(p.name, "Simulated device");
  p.uuid.bytes[0] = static_cast<char>(device);
  p.pciBusID = device;
  p.totalGlobalMem = options.capacity;
  p.managedMemory = options.managed_memory;
  p.concurrentManagedAccess =
      options.managed_memory && options.concurrent_managed_access;
  p.major = 9;
  p.textureAlignment = p.surfaceAlignment = sim::kPitchAlignment;
  p.texturePitchAlignment = kTexturePitchAlignment;
  p.memPitch = sim::kMaxPitch;
  p.unifiedAddressing = p.canMapHostMemory = p.hostRegisterSupported = 1;
  p.concurrentKernels = p.cooperativeLaunch = p.memoryPoolsSupported = 1;
  p.ipcEventSupported = p.computePreemptionSupported = 1;
  p.asyncEngineCount = 3;
  p.warpSize = 32;
  p.multiProcessorCount = 132;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = 0x7fffffff;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = 32;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.sharedMemPerBlock = 48 << 10;
  p.sharedMemPerBlockOptin = 227 << 10;
  p.sharedMemPerMultiprocessor = 228 << 10;
  p.totalConstMem = 64 << 10;
  p.l2CacheSize = 50 << 20;
  p.memoryBusWidth = 5120;
  p.maxTexture1D = p.maxTexture2D[0] = 131072;
  p.maxTexture2D[1] = 65536;
  p.maxTexture3D[0] = p.maxTexture3D[1] = p.maxTexture3D[2] = 16384;
  return p;
}

// A setting that changes nothing here, but can be read back.
struct DeviceSettings {
  unsigned flags = 0;
  cudaFuncCache cache = cudaFuncCachePreferNone;
  std::map<cudaLimit, std::size_t> limits = {
      {cudaLimitStackSize, 1024},
      {cudaLimitPrintfFifoSize, 1 << 20},
      {cudaLimitMallocHeapSize, 8 << 20}};
  void* heap =
      nullptr;  // What kernels' malloc would use, once it has been sized.
};

template <typename Body>
cudaError_t WithSettings(Body body) {
  return Locked([&](sim::Machine& m, int device) {
    return body(m, device, StateOf<DeviceSettings>(m, device));
  });
}

}  // namespace

Status DeviceAttribute(Gpu& gpu, int device, int attribute, int* value) {
  constexpr int kVirtualMemorySupported = 102;
  gpu.Note();
  if (!gpu.machine().Exists(device)) return Status::kInvalidDevice;
  const cudaDeviceProp p = PropertiesOf(gpu.options(), device);
  const std::pair<int, std::size_t> known[] = {
      {cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
      {cudaDevAttrMaxBlockDimX, p.maxThreadsDim[0]},
      {cudaDevAttrMaxBlockDimY, p.maxThreadsDim[1]},
      {cudaDevAttrMaxBlockDimZ, p.maxThreadsDim[2]},
      {cudaDevAttrMaxGridDimX, p.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, p.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, p.maxGridSize[2]},
      {cudaDevAttrMaxSharedMemoryPerBlock, p.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor,
       p.sharedMemPerMultiprocessor},
      {cudaDevAttrTotalConstantMemory, p.totalConstMem},
      {cudaDevAttrMaxRegistersPerBlock, p.regsPerBlock},
      {cudaDevAttrMaxRegistersPerMultiprocessor, p.regsPerMultiprocessor},
      {cudaDevAttrWarpSize, p.warpSize},
      {cudaDevAttrMaxPitch, p.memPitch},
      {cudaDevAttrTextureAlignment, p.textureAlignment},
      {cudaDevAttrTexturePitchAlignment, p.texturePitchAlignment},
      {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
      {cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxBlocksPerMultiprocessor, p.maxBlocksPerMultiProcessor},
      {cudaDevAttrClockRate, 1980000},
      {cudaDevAttrMemoryClockRate, 2619000},
      {cudaDevAttrGlobalMemoryBusWidth, p.memoryBusWidth},
      {cudaDevAttrL2CacheSize, p.l2CacheSize},
      {cudaDevAttrGpuOverlap, 1},
      {cudaDevAttrAsyncEngineCount, p.asyncEngineCount},
      {cudaDevAttrConcurrentKernels, p.concurrentKernels},
      {cudaDevAttrCooperativeLaunch, p.cooperativeLaunch},
      {cudaDevAttrPciBusId, p.pciBusID},
      {cudaDevAttrCanMapHostMemory, p.canMapHostMemory},
      {cudaDevAttrHostRegisterSupported, p.hostRegisterSupported},
      {cudaDevAttrIpcEventSupport, p.ipcEventSupported},
      {cudaDevAttrUnifiedAddressing, p.unifiedAddressing},
      {cudaDevAttrComputeCapabilityMajor, p.major},
      {cudaDevAttrManagedMemory, p.managedMemory},
      {cudaDevAttrConcurrentManagedAccess, p.concurrentManagedAccess},
      {cudaDevAttrMemoryPoolsSupported, p.memoryPoolsSupported},
      {kVirtualMemorySupported, gpu.options().virtual_memory},
  };
  *value = 0;
  for (const auto& [number, answer] : known) {
    if (number == attribute) *value = static_cast<int>(answer);
  }
  return Status::kSuccess;
}

}  // namespace standin

using standin::Call;
using standin::DeviceSettings;
using standin::Failed;
using standin::Gpu;
using standin::Ignored;
using standin::InContext;
using standin::Plain;
using standin::Status;
using standin::WithSettings;
using standin::sim::Machine;

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  return Plain([&](Gpu& gpu) { return gpu.DeviceCount(count); });
}

cudaError_t cudaGetDevice(int* device) {
  if (const auto* thread = standin::Instant(Call::kCurrentDevice)) {
    *device = thread->device;
    return cudaSuccess;
  }
  return Plain([=](Gpu& gpu) { return gpu.CurrentDevice(device); });
}

cudaError_t cudaSetDevice(int device) {
  return Plain([&](Gpu& gpu) {
    gpu.thread().unbound = false;
    return gpu.SetDevice(device);
  });
}

cudaError_t cudaInitDevice(int device, unsigned, unsigned) {
  return Plain(
      [&](Gpu& gpu) { return gpu.machine().Enter(Call::kSetDevice, device); });
}

cudaError_t cudaChooseDevice(int* device, const cudaDeviceProp*) {
  *device = 0;  // They are all alike.
  return Plain([](Gpu& gpu) { return gpu.Note(); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return Plain([&](Gpu& gpu) {
    cucache::DeviceInfo info;
    const Status status = gpu.GetDeviceInfo(device, &info);
    if (!Failed(status))
      *properties = standin::PropertiesOf(gpu.options(), device);
    return status;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute,
                                   int device) {
  return Plain([&](Gpu& gpu) {
    return standin::DeviceAttribute(gpu, device, attribute, value);
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  std::snprintf(text, size, "0000:%02x:00.0", device);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  if (standin::Instant(Call::kSynchronizeDevice)) return cudaSuccess;
  return InContext(
      [](Gpu& gpu, int device) { return gpu.SynchronizeDevice(device); });
}

cudaError_t cudaDeviceReset() {
  return InContext(
      [](Gpu& gpu, int device) { return gpu.ResetDevice(device); });
}

cudaError_t cudaSetDeviceFlags(unsigned flags) {
  return WithSettings([=](Machine&, int, DeviceSettings& settings) {
    if ((flags & ~cudaDeviceMask) != 0) return Status::kInvalidValue;
    settings.flags = flags;
    return Status::kSuccess;
  });
}
cudaError_t cudaGetDeviceFlags(unsigned* flags) {
  return WithSettings([=](Machine&, int, DeviceSettings& settings) {
    *flags = settings.flags | cudaDeviceMapHost;
    return Status::kSuccess;
  });
}

cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache cache) {
  return WithSettings([=](Machine&, int, DeviceSettings& settings) {
    settings.cache = cache;
    return Status::kSuccess;
  });
}
cudaError_t cudaDeviceGetCacheConfig(cudaFuncCache* cache) {
  return WithSettings([=](Machine&, int, DeviceSettings& settings) {
    *cache = settings.cache;
    return Status::kSuccess;
  });
}

cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  return WithSettings([=](Machine& m, int device, DeviceSettings& settings) {
    if (limit == cudaLimitMallocHeapSize) {
      if (auto* old = m.memory.At(std::exchange(settings.heap, nullptr))) {
        m.memory.Release(*old);
      }
      const Status status = m.memory.Allocate(
          device, standin::MemoryKind::kDevice, standin::sim::Origin::kPlain,
          std::max<size_t>(value, 1), &settings.heap);
      if (Failed(status)) return status;
    }
    settings.limits[limit] = value;
    return Status::kSuccess;
  });
}
cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) {
  return WithSettings([=](Machine&, int, DeviceSettings& settings) {
    *value = settings.limits[limit];
    return Status::kSuccess;
  });
}

cudaError_t cudaDeviceSetSharedMemConfig(cudaSharedMemConfig) {
  return Ignored();
}
cudaError_t cudaCtxResetPersistingL2Cache() { return Ignored(); }
cudaError_t cudaProfilerStart() { return cudaSuccess; }
cudaError_t cudaProfilerStop() { return cudaSuccess; }

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return Plain([&](Gpu& gpu) {
    if (!gpu.machine().Exists(device) || !gpu.machine().Exists(peer)) {
      return Status::kInvalidDevice;
    }
    *can = gpu.options().peer_access && device != peer;
    return gpu.Note();
  });
}

cudaError_t cudaDeviceGetP2PAttribute(int* value, cudaDeviceP2PAttr attribute,
                                      int device, int peer) {
  if (device == peer) return standin::Refuse(Status::kInvalidDevice);
  const cudaError_t error = cudaDeviceCanAccessPeer(value, device, peer);
  if (attribute == cudaDevP2PAttrPerformanceRank) *value = 0;
  return error;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
  return InContext(
      [&](Gpu& gpu, int device) { return gpu.EnablePeerAccess(device, peer); });
}

cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  return standin::Locked([=](Machine& m, int device) {
    if (!m.Exists(peer)) return Status::kInvalidDevice;
    standin::sim::DeviceSet& peers = m.memory.device(device).peers;
    if ((peers & standin::sim::Only(peer)) == 0) {
      return Status{cudaErrorPeerAccessNotEnabled};
    }
    peers &= ~standin::sim::Only(peer);
    return Status::kSuccess;
  });
}

}  // extern "C"
