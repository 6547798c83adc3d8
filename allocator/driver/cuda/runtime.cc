#include "driver/cuda/runtime.h"

#include <pthread.h>

#include <cstdlib>
#include <mutex>

namespace cucache::detail::cuda {
namespace {

template <typename Function>
bool Find(const char* name, Function*& function) {
  void* address = nullptr;
  cudaDriverEntryPointQueryResult found{};
#if CUDART_VERSION >= 12050
  // Asking for the oldest version that we support fixes each signature, and
  // suits a driver that is older than the toolkit.
  const cudaError_t error = cudaGetDriverEntryPointByVersion(
      name, &address, 12000, cudaEnableLegacyStream, &found);
#else
  const cudaError_t error =
      cudaGetDriverEntryPoint(name, &address, cudaEnableLegacyStream, &found);
#endif
  function = reinterpret_cast<Function*>(address);
  return !Failed(ToStatus(error)) && address != nullptr;
}

EntryPoints FindEntryPoints() {
  EntryPoints api;
  api.contexts = Find("cuDeviceGet", api.device_get) &&
                 Find("cuDeviceGetAttribute", api.device_attribute) &&
                 Find("cuDevicePrimaryCtxGetState", api.primary_state) &&
                 Find("cuDevicePrimaryCtxRetain", api.primary_retain) &&
                 Find("cuDevicePrimaryCtxRelease", api.primary_release) &&
                 Find("cuCtxGetCurrent", api.get_current) &&
                 Find("cuCtxSetCurrent", api.set_current) &&
                 Find("cuCtxGetId", api.context_id) &&
                 Find("cuCtxGetDevice", api.context_device) &&
                 Find("cuStreamGetCtx", api.stream_context);
  api.virtual_memory =
      api.contexts && Find("cuMemGetAllocationGranularity", api.granularity) &&
      Find("cuMemAddressReserve", api.reserve) &&
      Find("cuMemAddressFree", api.free_addresses) &&
      Find("cuMemCreate", api.create) && Find("cuMemRelease", api.release) &&
      Find("cuMemMap", api.map) && Find("cuMemSetAccess", api.set_access) &&
      Find("cuMemUnmap", api.unmap);
  return api;
}

// True too where the driver will not say.
bool PrimaryIsActive(CUdevice device) {
  unsigned flags = 0;
  int active = 0;
  return Runtime::api().primary_state(device, &flags, &active) !=
             CUDA_SUCCESS ||
         active != 0;
}

}  // namespace

Status Cleared(cudaError_t error) {
  if (cudaPeekAtLastError() == error) cudaGetLastError();
  return static_cast<Status>(error);
}

constinit std::atomic<Status> Runtime::state_ = kUnstarted;
constinit std::atomic<int> Runtime::devices_ = 0;
constinit EntryPoints Runtime::api_;

Status Runtime::CountDevices(int* count) {
  const Status state = state_.load(std::memory_order_acquire);
  if (Failed(state) && state != kUnstarted) return state;
  const Status status = ToStatus(cudaGetDeviceCount(count));
  if (Failed(status)) return status;
  devices_.store(*count, std::memory_order_relaxed);
  static std::once_flag once;
  std::call_once(once, Start);
  return Status::kSuccess;
}

void Runtime::Start() {
  pthread_atfork(nullptr, nullptr, [] { state_ = Status::kNotInitialized; });
  api_ = FindEntryPoints();
  // CUDA has registered its teardown by now, so this handler runs before it.
  std::atexit([] { state_ = Status::kUnloading; });
  state_ = Status::kSuccess;
}

bool Runtime::HasContext(int device) {
  if (device < 0 || device >= devices()) return false;
  CUdevice handle = 0;
  return !api_.contexts || api_.device_get(&handle, device) != CUDA_SUCCESS ||
         PrimaryIsActive(handle);
}

Status Runtime::CheckContext() {
  CUcontext current = nullptr;
  CUdevice device = 0;
  unsigned long long id = 0;
  // A context with no id was reset, and the runtime will start it afresh.
  if (!api_.contexts || api_.get_current(&current) != CUDA_SUCCESS ||
      current == nullptr || api_.context_id(current, &id) != CUDA_SUCCESS ||
      api_.context_device(&device) != CUDA_SUCCESS) {
    return Status::kSuccess;
  }
  // Retaining an inactive primary context would create it.
  if (!PrimaryIsActive(device)) return Status::kForeignContext;
  CUcontext primary = nullptr;
  const Status status = ToStatus(api_.primary_retain(&primary, device));
  if (Failed(status)) return status;
  api_.primary_release(device);
  return primary == current ? Status::kSuccess : Status::kForeignContext;
}

bool Runtime::ThreadLacksContext() {
  CUcontext current = nullptr;
  return devices() > 1 && api_.contexts &&
         api_.get_current(&current) == CUDA_SUCCESS && current == nullptr;
}

Status DeviceGuard::Switch(int device) {
  if (device < 0 || device >= Runtime::devices()) return Status::kInvalidDevice;
  Status status = ToStatus(cudaGetDevice(&previous_device_));
  if (Failed(status) || previous_device_ == device) return status;
  const EntryPoints& api = Runtime::api();
  if (!api.contexts) {
    status = ToStatus(cudaSetDevice(device));
    switched_ = !Failed(status);
    return status;
  }
  CUcontext primary = nullptr;
  status = ToStatus(api.get_current(&previous_context_));
  if (!Failed(status)) status = ToStatus(api.device_get(&retained_, device));
  // The runtime takes its own hold on the context, which then outlasts ours.
  if (!Failed(status)) status = ToStatus(cudaInitDevice(device, 0, 0));
  if (!Failed(status)) {
    status = ToStatus(api.primary_retain(&primary, retained_));
  }
  if (Failed(status)) return status;
  switched_ = true;
  return ToStatus(api.set_current(primary));
}

void DeviceGuard::Restore() const {
  const EntryPoints& api = Runtime::api();
  if (api.contexts) {
    api.set_current(previous_context_);
    api.primary_release(retained_);
  } else {
    ToStatus(cudaSetDevice(previous_device_));
  }
}

}  // namespace cucache::detail::cuda
