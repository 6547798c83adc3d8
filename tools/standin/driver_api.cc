// The driver API, which is reached only through cudaGetDriverEntryPoint.
#include <cuda.h>

#include <string_view>

#include "tools/standin/runtime.h"

namespace standin {
namespace {

constexpr Status kContextDestroyed{CUDA_ERROR_CONTEXT_IS_DESTROYED};
constexpr Status kNoContext{CUDA_ERROR_INVALID_CONTEXT};

// A call of the kind `call` that creates no context.
template <typename Body>
CUresult Counted(Call call, Body body) {
  return static_cast<CUresult>(WithGpu([&](Gpu& gpu) {
    const Status status = gpu.machine().calls.Enter(call);
    return Failed(status) ? status : body(gpu);
  }));
}

// A call of the virtual memory API. Whether a capture forbids these is not
// known, so here it does.
template <typename Body>
CUresult Mapping(Call call, Body body) {
  return Counted(call, [&](Gpu& gpu) {
    const Status status = gpu.RefuseIfUnsafe();
    if (Failed(status)) return status;
    const std::lock_guard lock(gpu.machine().mutex);
    return body(gpu.machine());
  });
}

// A context's handle encodes its device, and whether it is a foreign one.
CUcontext ContextOf(int device, bool foreign = false) {
  return reinterpret_cast<CUcontext>(
      static_cast<std::uintptr_t>((device + 1) * 2 + (foreign ? 1 : 0)));
}
int DeviceOf(CUcontext context) { return sim::AddressOf(context) / 2 - 1; }
bool IsForeign(CUcontext context) { return sim::AddressOf(context) % 2 != 0; }

// Only cudaSetDevice leaves a thread on another device than 0, and a reset
// does not take that context from the thread.
CUcontext CurrentContext(Gpu& gpu) {
  const sim::Thread& thread = gpu.thread();
  if (thread.unbound) return nullptr;
  return thread.foreign_context || thread.device != 0 ||
                 gpu.machine().HasContext(0)
             ? ContextOf(thread.device, thread.foreign_context)
             : nullptr;
}

CUresult DeviceGet(CUdevice* device, int ordinal) {
  return Counted(Call::kOther, [&](Gpu& gpu) {
    *device = ordinal;
    return gpu.machine().Exists(ordinal) ? Status::kSuccess
                                         : Status::kInvalidDevice;
  });
}
CUresult DeviceGetAttribute(int* value, CUdevice_attribute attribute,
                            CUdevice device) {
  return static_cast<CUresult>(WithGpu([&](Gpu& gpu) {
    return DeviceAttribute(gpu, device, attribute, value);
  }));
}
CUresult PrimaryGetState(CUdevice device, unsigned* flags, int* active) {
  return Counted(Call::kOther, [&](Gpu& gpu) {
    *flags = 0;
    *active = gpu.HasContext(device);
    return Status::kSuccess;
  });
}
CUresult PrimaryRetain(CUcontext* context, CUdevice device) {
  return static_cast<CUresult>(WithGpu([&](Gpu& gpu) {
    *context = ContextOf(device);
    return gpu.machine().Enter(Call::kOther, device);
  }));
}
CUresult PrimaryRelease(CUdevice) {
  return Counted(Call::kOther, [](Gpu&) { return Status::kSuccess; });
}
CUresult CtxGetCurrent(CUcontext* context) {
  return Counted(Call::kOther, [&](Gpu& gpu) {
    *context = CurrentContext(gpu);
    return Status::kSuccess;
  });
}
CUresult CtxSetCurrent(CUcontext context) {
  return Counted(Call::kOther, [&](Gpu& gpu) {
    const int device = context == nullptr ? 0 : DeviceOf(context);
    if (!gpu.machine().Exists(device)) return kNoContext;
    gpu.thread().device = device;
    gpu.thread().unbound = context == nullptr;
    gpu.thread().foreign_context = IsForeign(context);
    return Status::kSuccess;
  });
}
CUresult CtxGetDevice(CUdevice* device) {
  return Counted(Call::kOther, [&](Gpu& gpu) {
    *device = gpu.thread().device;
    return CurrentContext(gpu) != nullptr ? Status::kSuccess : kNoContext;
  });
}
CUresult CtxGetId(CUcontext context, unsigned long long* id) {
  return Counted(Call::kOther, [&](Gpu& gpu) {
    if (context == nullptr) context = CurrentContext(gpu);
    const int device = DeviceOf(context);
    if (!gpu.machine().Exists(device)) return kNoContext;
    if (!IsForeign(context) && !gpu.machine().HasContext(device)) {
      return kContextDestroyed;
    }
    *id = sim::AddressOf(context) + 1000ULL * gpu.machine().resets[device];
    return Status::kSuccess;
  });
}
CUresult StreamGetCtx(CUstream stream, CUcontext* context) {
  return static_cast<CUresult>(WithGpu([&](Gpu& gpu) {
    int device = 0;
    const Status status = gpu.StreamDevice(stream, &device);
    *context = ContextOf(device);
    return status;
  }));
}

CUresult StreamIsCapturing(CUstream stream, CUstreamCaptureStatus* state) {
  *state = CU_STREAM_CAPTURE_STATUS_NONE;
  if (Instant(Call::kQueryCapture)) return CUDA_SUCCESS;
  return static_cast<CUresult>(WithGpu([&](Gpu& gpu) {
    const int device = gpu.thread().device;
    if (!gpu.HasContext(device)) return kNoContext;
    sim::Machine& m = gpu.machine();
    return m.Order(Call::kQueryCapture, device, stream, [&](sim::Stream& s) {
      if (s.capture != nullptr) {
        *state = s.capture->invalidated() ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                          : CU_STREAM_CAPTURE_STATUS_ACTIVE;
      }
      return m.streams.Barred(s) ? Status::kCaptureImplicit : Status::kSuccess;
    });
  }));
}

CUresult PointerGetAttribute(void* value, CUpointer_attribute attribute,
                             CUdeviceptr address) {
  return Counted(Call::kOther, [&](Gpu& gpu) {
    sim::Memory& memory = gpu.machine().memory;
    const int current = gpu.thread().device;
    const std::lock_guard lock(gpu.machine().mutex);
    const int owner = memory.DeviceAt(sim::PointerTo(address));
    if (owner < 0) return Status::kInvalidValue;
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
      *static_cast<int*>(value) = owner;
    } else if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) {
      return Status::kNotSupported;
    } else if (memory.IsOpenTo(current, sim::PointerTo(address))) {
      *static_cast<CUdeviceptr*>(value) = address;
    } else {
      return Status::kInvalidValue;
    }
    return Status::kSuccess;
  });
}

CUresult MemGranularity(size_t* bytes, const CUmemAllocationProp* properties,
                        CUmemAllocationGranularity_flags) {
  return static_cast<CUresult>(WithGpu([&](Gpu& gpu) {
    return gpu.MappingGranularity(properties->location.id, bytes);
  }));
}
CUresult MemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment,
                           CUdeviceptr, unsigned long long) {
  return Mapping(Call::kReserveAddresses, [&](sim::Machine& m) {
    if (alignment > sim::kPage) return Status::kNotSupported;
    void* start = nullptr;
    const Status status = m.memory.Reserve(0, bytes, &start);
    if (!Failed(status)) *address = sim::AddressOf(start);
    return status;
  });
}
CUresult MemAddressFree(CUdeviceptr address, size_t bytes) {
  return Mapping(Call::kFreeAddresses, [&](sim::Machine& m) {
    return m.memory.FreeReservation(sim::PointerTo(address), bytes);
  });
}
CUresult MemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                   const CUmemAllocationProp* properties, unsigned long long) {
  return Mapping(Call::kCreatePhysical, [&](sim::Machine& m) {
    if (!m.Exists(properties->location.id)) return Status::kInvalidDevice;
    cucache::PhysicalHandle made = 0;
    const Status status =
        m.memory.CreatePhysical(properties->location.id, bytes, &made);
    if (!Failed(status)) *handle = made;
    return status;
  });
}
CUresult MemRelease(CUmemGenericAllocationHandle handle) {
  return Mapping(Call::kReleasePhysical, [&](sim::Machine& m) {
    return m.memory.ReleasePhysical(handle);
  });
}
CUresult MemMap(CUdeviceptr address, size_t bytes, size_t offset,
                CUmemGenericAllocationHandle handle, unsigned long long) {
  return Mapping(Call::kMap, [&](sim::Machine& m) {
    return offset == 0 ? m.memory.Map(sim::PointerTo(address), bytes, handle)
                       : Status::kNotSupported;
  });
}
CUresult MemSetAccess(CUdeviceptr address, size_t bytes,
                      const CUmemAccessDesc* grants, size_t count) {
  return Mapping(Call::kGrantAccess, [&](sim::Machine& m) {
    sim::DeviceSet devices = 0;
    for (size_t i = 0; i < count; ++i) {
      if (!m.Exists(grants[i].location.id)) return Status::kInvalidDevice;
      if (grants[i].flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
        return Status::kNotSupported;
      }
      devices |= sim::Only(grants[i].location.id);
    }
    return m.memory.Grant(sim::PointerTo(address), bytes, devices);
  });
}
CUresult MemUnmap(CUdeviceptr address, size_t bytes) {
  return Mapping(Call::kUnmap, [&](sim::Machine& m) {
    return m.Unmap(sim::PointerTo(address), bytes);
  });
}

CUresult MemGetAddressRange(CUdeviceptr* start, size_t* bytes,
                            CUdeviceptr address) {
  return Counted(Call::kOther, [&](Gpu& gpu) {
    const std::lock_guard lock(gpu.machine().mutex);
    const sim::Allocation* around =
        gpu.machine().memory.Around(sim::PointerTo(address));
    if (around == nullptr) return Status{CUDA_ERROR_NOT_FOUND};
    if (start != nullptr) *start = around->start;
    if (bytes != nullptr) *bytes = around->bytes;
    return Status::kSuccess;
  });
}

// PyTorch insists on finding some functions that a benchmark never calls.
CUresult Unsupported() { return CUDA_ERROR_NOT_SUPPORTED; }

void* EntryPoint(std::string_view name) {
  const auto erase = [](auto* function) {
    return reinterpret_cast<void*>(function);
  };
  const std::pair<std::string_view, void*> known[] = {
      {"cuDeviceGet", erase(DeviceGet)},
      {"cuDeviceGetAttribute", erase(DeviceGetAttribute)},
      {"cuDevicePrimaryCtxGetState", erase(PrimaryGetState)},
      {"cuDevicePrimaryCtxRetain", erase(PrimaryRetain)},
      {"cuDevicePrimaryCtxRelease", erase(PrimaryRelease)},
      {"cuCtxGetCurrent", erase(CtxGetCurrent)},
      {"cuCtxSetCurrent", erase(CtxSetCurrent)},
      {"cuCtxGetDevice", erase(CtxGetDevice)},
      {"cuCtxGetId", erase(CtxGetId)},
      {"cuStreamGetCtx", erase(StreamGetCtx)},
      {"cuStreamIsCapturing", erase(StreamIsCapturing)},
      {"cuPointerGetAttribute", erase(PointerGetAttribute)},
      {"cuMemGetAllocationGranularity", erase(MemGranularity)},
      {"cuMemAddressReserve", erase(MemAddressReserve)},
      {"cuMemAddressFree", erase(MemAddressFree)},
      {"cuMemCreate", erase(MemCreate)},
      {"cuMemRelease", erase(MemRelease)},
      {"cuMemMap", erase(MemMap)},
      {"cuMemSetAccess", erase(MemSetAccess)},
      {"cuMemUnmap", erase(MemUnmap)},
      {"cuMemGetAddressRange", erase(MemGetAddressRange)},
      {"cuMemExportToShareableHandle", erase(Unsupported)},
      {"cuMemImportFromShareableHandle", erase(Unsupported)},
      {"cuMemRetainAllocationHandle", erase(Unsupported)},
      {"cuMemGetAllocationPropertiesFromHandle", erase(Unsupported)},
      {"cuMemsetD32Async", erase(Unsupported)},
      {"cuStreamWriteValue32", erase(Unsupported)},
      {"cuGetErrorString", erase(Unsupported)},
  };
  for (const auto& [candidate, function] : known) {
    if (candidate == name) return function;
  }
  return nullptr;
}

}  // namespace
}  // namespace standin

extern "C" {

// As in CUDA, an unknown name gives success and a null pointer.
cudaError_t cudaGetDriverEntryPointByVersion(
    const char* name, void** function, unsigned version, unsigned long long,
    cudaDriverEntryPointQueryResult* result) {
  return standin::Plain([&](standin::Gpu& gpu) {
    if (version > CUDART_VERSION) return cucache::Status::kInvalidValue;
    *function = standin::EntryPoint(name);
    if (result != nullptr) {
      *result = *function != nullptr ? cudaDriverEntryPointSuccess
                                     : cudaDriverEntryPointSymbolNotFound;
    }
    return gpu.Note();
  });
}

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function,
                                    unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* result) {
  return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags,
                                          result);
}

}  // extern "C"
