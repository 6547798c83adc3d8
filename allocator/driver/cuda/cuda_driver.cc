#include "driver/cuda/cuda_driver.h"

#include <vector>

#include "base/retry.h"
#include "driver/cuda/annotations.h"
#include "driver/cuda/calls.h"
#include "driver/cuda/capture.h"
#include "driver/cuda/mapping_demands.h"
#include "driver/status_text.h"
#include "driver/toolkit.h"

namespace cucache::detail::cuda {
namespace {

std::string AdviceWithoutDevice(Status status) {
  int version = 0;  // As 12040 for CUDA 12.4; 0 without a driver.
  cudaDriverGetVersion(&version);
  if (!MachineHasGpu() &&
      (version == 0 || status != Status::kInsufficientDriver)) {
    return "; without a GPU, set CUCACHE_BACKEND=sim to simulate one";
  }
  if (status == Status::kNoDevice) return "; check CUDA_VISIBLE_DEVICES";
  if (version == 0)
    return "; check that the driver's libcuda.so.1 can be loaded";
  return "; the driver serves up to CUDA " + std::to_string(version / 1000) +
         "." + std::to_string(version % 1000 / 10) +
         ", and this cucache is built for CUDA " +
         std::to_string(ToolkitMajor());
}

CUdeviceptr DevicePointer(void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

Status FindStreamDevice(cudaStream_t stream, int* device) {
  // Runtimes and drivers before 12.8 lack the direct way.
#if CUDART_VERSION >= 13000
  return ToStatus(cudaStreamGetDevice(stream, device));
#else
  const EntryPoints& api = Runtime::api();
  if (Runtime::devices() == 1) {
    *device = 0;
    return Status::kSuccess;
  }
  if (!api.contexts) return Status::kNotSupported;
  CUcontext previous = nullptr;
  CUcontext owner = nullptr;
  CUresult result = api.get_current(&previous);
  if (result == CUDA_SUCCESS) result = api.stream_context(stream, &owner);
  if (result == CUDA_SUCCESS) result = api.set_current(owner);
  if (result != CUDA_SUCCESS) return ToStatus(result);
  result = api.context_device(device);
  api.set_current(previous);
  return ToStatus(result);
#endif
}

class CudaDriver final : public Driver {
 public:
  Backend backend() const override { return Backend::kCuda; }

  std::string Describe(Status status) const override {
    const int code = static_cast<int>(status);
    std::string text = StatusText(status);
    if (text == StatusText(Status::kUnknown) && !Failed(Runtime::Ready())) {
      text = cudaGetErrorString(static_cast<cudaError_t>(code));
    } else if (code == cudaErrorStubLibrary) {
      text = "the NVIDIA driver is a stub library";
    }
    text += " (CUDA error " + std::to_string(code) + ")";
    if (status == Status::kInsufficientDriver || status == Status::kNoDevice ||
        code == cudaErrorStubLibrary) {
      text += AdviceWithoutDevice(status);
    }
    return text;
  }

  Status DeviceCount(int* count) override {
    return Runtime::CountDevices(count);
  }
  Status CurrentDevice(int* device) override {
    return Plain([&] { return cudaGetDevice(device); });
  }
  Status SetDevice(int device) override {
    return Plain([&] { return cudaSetDevice(device); });
  }
  Status GetDeviceInfo(int device, DeviceInfo* info) override {
    cudaDeviceProp found{};
    const Status status =
        Plain([&] { return cudaGetDeviceProperties(&found, device); });
    if (Failed(status)) return status;
    *info = {.name = found.name,
             .total_bytes = found.totalGlobalMem,
             .texture_alignment = found.textureAlignment,
             .compute_major = found.major,
             .compute_minor = found.minor,
             .managed_memory = found.managedMemory != 0,
             .concurrent_managed_access = found.concurrentManagedAccess != 0};
    return status;
  }
  Status MemoryInfo(int device, std::size_t* free_bytes,
                    std::size_t* total_bytes) override {
    return Relaxed(device,
                   [&] { return cudaMemGetInfo(free_bytes, total_bytes); });
  }
  bool HasContext(int device) override {
    return Failed(Runtime::Ready()) || Runtime::HasContext(device);
  }
  Status CheckContext() override { return Plain(Runtime::CheckContext); }
  Status SynchronizeDevice(int device) override {
    return RelaxedInPrimary(device, cudaDeviceSynchronize);
  }
  std::uint64_t ContextId(int device) override {
    return Runtime::ContextId(device);
  }
  bool PeerReaches(int device, const void* pointer, int peer) override {
    const auto address = reinterpret_cast<CUdeviceptr>(pointer);
    int owner = device;
    const Status status = OnDevice(peer, [&] {
      const EntryPoints& api = Runtime::api();
      if (!api.contexts) return CUDA_ERROR_NOT_SUPPORTED;
      CUdeviceptr alias = 0;
      const CUresult result = api.pointer_attribute(
          &alias, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address);
      if (result != CUDA_SUCCESS) return result;
      return api.pointer_attribute(&owner, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   address);
    });
    // If CUDA will not say, it may.
    return status != Status::kInvalidValue && owner == device;
  }

  Status Allocate(int device, MemoryKind kind, std::size_t bytes,
                  void** pointer) override {
    return SparingPendingError(device, [&] {
      if (kind == MemoryKind::kDevice) return cudaMalloc(pointer, bytes);
      return kind == MemoryKind::kManaged
                 ? cudaMallocManaged(pointer, bytes, cudaMemAttachGlobal)
                 : cudaHostAlloc(pointer, bytes,
                                 cudaHostAllocPortable | cudaHostAllocMapped);
    });
  }
  Status AllocatePitch(int device, std::size_t row_bytes, std::size_t rows,
                       void** pointer, std::size_t* pitch) override {
    return SparingPendingError(device, [&] {
      return cudaMallocPitch(pointer, pitch, row_bytes, rows);
    });
  }
  Status Release(int device, MemoryKind kind, void* pointer) override {
    return RelaxedInPrimary(device, [&] {
      return kind == MemoryKind::kPinned ? cudaFreeHost(pointer)
                                         : cudaFree(pointer);
    });
  }

  Status Copy(int device, void* to, const void* from, std::size_t bytes,
              StreamHandle stream) override {
    return OnDevice(device, [&] {
      return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault,
                             Explicit(stream));
    });
  }
  Status Copy2D(int device, void* to, std::size_t to_pitch, const void* from,
                std::size_t from_pitch, std::size_t row_bytes, std::size_t rows,
                StreamHandle stream) override {
    return OnDevice(device, [&] {
      return cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, row_bytes, rows,
                               cudaMemcpyDefault, Explicit(stream));
    });
  }
  Status CopyPeer(int device, void* to, int to_device, const void* from,
                  int from_device, std::size_t bytes,
                  StreamHandle stream) override {
    return OnDevice(device, [&] {
      return cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes,
                                 Explicit(stream));
    });
  }
  Status Fill(int device, void* to, unsigned char value, std::size_t bytes,
              StreamHandle stream) override {
    return OnDevice(device, [&] {
      return cudaMemsetAsync(to, value, bytes, Explicit(stream));
    });
  }

  Status CreateStream(int device, StreamHandle* stream) override {
    return Relaxed(device, [&] {
      return cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
    });
  }
  Status DestroyStream(int device, StreamHandle stream) override {
    return Relaxed(device, [&] { return cudaStreamDestroy(stream); });
  }
  Status StreamId(StreamHandle stream, std::uint64_t* id) override {
    unsigned long long found = 0;
    const auto ask = [&] { return cudaStreamGetId(stream, &found); };
    const Status status = Runtime::HasDriverApi() && Runtime::devices() == 1
                              ? ToStatus(ask())
                              : OnStream(-1, stream, ask);
    if (!Failed(status)) *id = found;
    return status;
  }
  Status StreamDevice(StreamHandle stream, int* device) override {
    return OnStream(-1, stream,
                    [&] { return FindStreamDevice(stream, device); });
  }
  [[gnu::flatten]] Status QueryCapture(int device, StreamHandle stream,
                                       CaptureInfo* info) override {
    return QueryStreamCapture(device, stream, info);
  }
  Status SynchronizeStream(int device, StreamHandle stream) override {
    const auto wait = [&] { return cudaStreamSynchronize(Explicit(stream)); };
    return Relaxed(device,
                   [&] { return OnBothDefaults(device, stream, wait, wait); });
  }

  Status AttachToCapture(int device, StreamHandle stream,
                         std::shared_ptr<void> token) override {
    return AttachToStreamCapture(device, stream, std::move(token));
  }
  // A capture forbids asking about an event wherever it forbids cudaMalloc.
  Status RefuseInOwnCapture(int device) override {
    EventHandle event = nullptr;
    Status status = CreateEvent(device, &event);
    if (Failed(status)) return status;
    status = OnDevice(device, [&] {
      const CaptureModeGuard own_only(cudaStreamCaptureModeThreadLocal);
      return own_only.previous() == cudaStreamCaptureModeRelaxed
                 ? cudaSuccess
                 : cudaEventQuery(event);
    });
    TryTwice([&] { return DestroyEvent(device, event); });
    return status;
  }

  Status CreateEvent(int device, EventHandle* event) override {
    return RelaxedInPrimary(device, [&] {
      return cudaEventCreateWithFlags(event, cudaEventDisableTiming);
    });
  }
  Status DestroyEvent(int device, EventHandle event) override {
    return Relaxed(device, [&] { return cudaEventDestroy(event); });
  }
  Status RecordEvent(int device, EventHandle event,
                     StreamHandle stream) override {
    const auto record = [&] {
      return cudaEventRecord(event, Explicit(stream));
    };
    const auto extend = [&] {
      const cudaError_t error = cudaStreamWaitEvent(Explicit(stream), event, 0);
      return error == cudaSuccess ? record() : error;
    };
    return OnStream(device, stream, [&] {
      return OnBothDefaults(device, stream, record, extend);
    });
  }
  Status QueryEvent(int device, EventHandle event) override {
    return Relaxed(device, [&] { return cudaEventQuery(event); });
  }
  Status SynchronizeEvent(int device, EventHandle event) override {
    return Relaxed(device, [&] { return cudaEventSynchronize(event); });
  }
  Status WaitEvent(int device, StreamHandle stream,
                   EventHandle event) override {
    const auto wait = [&] {
      return cudaStreamWaitEvent(Explicit(stream), event, 0);
    };
    return OnStream(device, stream,
                    [&] { return OnBothDefaults(device, stream, wait, wait); });
  }

  Status MappingGranularity(int device, std::size_t* bytes) override {
    return Virtual(device, [&](const EntryPoints& api) {
      int supported = 0;
      const CUresult result = GetAttribute(
          device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
          &supported);
      if (result != CUDA_SUCCESS) return result;
      if (supported == 0) return CUDA_ERROR_NOT_SUPPORTED;
      const CUmemAllocationProp properties = demands_.ChunkOn(device);
      return api.granularity(bytes, &properties,
                             CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    });
  }
  Status ReserveAddresses(int device, std::size_t bytes,
                          void** address) override {
    return Virtual(device, [&](const EntryPoints& api) {
      CUdeviceptr start = 0;
      const CUresult result = api.reserve(&start, bytes, 0, 0, 0);
      if (result == CUDA_SUCCESS) *address = reinterpret_cast<void*>(start);
      return result;
    });
  }
  Status FreeAddresses(int device, void* address, std::size_t bytes) override {
    return Virtual(device, [&](const EntryPoints& api) {
      return api.free_addresses(DevicePointer(address), bytes);
    });
  }
  Status CreatePhysical(int device, std::size_t bytes,
                        PhysicalHandle* handle) override {
    return Virtual(device, [&](const EntryPoints& api) {
      const CUmemAllocationProp properties = demands_.ChunkOn(device);
      CUmemGenericAllocationHandle made = 0;
      const CUresult result = api.create(&made, bytes, &properties, 0);
      if (result == CUDA_SUCCESS) *handle = made;
      return FullIfNotReady(result);
    });
  }
  Status ReleasePhysical(int device, PhysicalHandle handle) override {
    return Virtual(device,
                   [&](const EntryPoints& api) { return api.release(handle); });
  }
  Status Map(int device, void* address, std::size_t bytes,
             PhysicalHandle handle) override {
    return Virtual(device, [&](const EntryPoints& api) {
      return FullIfNotReady(
          api.map(DevicePointer(address), bytes, 0, handle, 0));
    });
  }
  Status GrantAccess(int device, void* address, std::size_t bytes) override {
    std::vector<CUmemAccessDesc> grants;
    try {
      grants.reserve(Runtime::devices());
    } catch (const std::bad_alloc&) {
      return Status::kOutOfMemory;
    }
    return Virtual(device, [&](const EntryPoints& api) {
      const Status status = demands_.ListUsers(device, &grants);
      if (Failed(status)) return status;
      return ToStatus(FullIfNotReady(api.set_access(
          DevicePointer(address), bytes, grants.data(), grants.size())));
    });
  }
  const char* LowerMappingDemands(int device, Status refusal) override {
    return Failed(Runtime::Ready()) ? nullptr : demands_.Lower(device, refusal);
  }
  Status Unmap(int device, void* address, std::size_t bytes) override {
    return Virtual(device, [&](const EntryPoints& api) {
      return api.unmap(DevicePointer(address), bytes);
    });
  }

  bool CanAnnounce() const override { return Annotations::Available(); }
  // A tool that is attached goes when CUDA does.
  void AnnounceHeap(void* heap, std::size_t bytes) override {
    if (!Failed(Runtime::Ready())) annotations_.AnnounceHeap(heap, bytes);
  }
  void RetractHeap(void* heap) override {
    if (!Failed(Runtime::Ready())) annotations_.RetractHeap(heap);
  }
  void AnnounceBlock(void* heap, void* block, std::size_t bytes) override {
    if (!Failed(Runtime::Ready())) {
      annotations_.AnnounceBlock(heap, block, bytes);
    }
  }
  void RetractBlock(void* block) override {
    if (!Failed(Runtime::Ready())) annotations_.RetractBlock(block);
  }

 private:
  Annotations annotations_;
  MappingDemands demands_;
};

}  // namespace
}  // namespace cucache::detail::cuda

std::shared_ptr<cucache::Driver> cucache::detail::MakeCudaDriver() {
  return std::make_shared<cuda::CudaDriver>();
}
