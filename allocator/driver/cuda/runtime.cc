#include "driver/cuda/runtime.h"

#include <pthread.h>

#include <cstdlib>
#include <mutex>

namespace cucache::detail::cuda {
namespace {

// True too where the driver will not say.
bool PrimaryIsActive(CUdevice device) {
  unsigned flags = 0;
  int active = 0;
  return Runtime::api().primary_state(device, &flags, &active) !=
             CUDA_SUCCESS ||
         active != 0;
}

// kForeignContext unless `current`, the thread's context, is a primary one.
Status CheckPrimary(CUcontext current) {
  const EntryPoints& api = Runtime::api();
  CUdevice device = 0;
  Status status = ToStatus(api.context_device(&device));
  if (Failed(status)) return status;
  // Retaining an inactive primary context would create it.
  if (!PrimaryIsActive(device)) return Status::kForeignContext;
  CUcontext primary = nullptr;
  status = ToStatus(api.primary_retain(&primary, device));
  if (Failed(status)) return status;
  api.primary_release(device);
  return primary == current ? Status::kSuccess : Status::kForeignContext;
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

[[gnu::noinline]] std::uint64_t Runtime::FindContextId(int device) {
  if (static_cast<unsigned>(device) >= kRemembered) return 0;
  std::atomic<std::uint64_t>& known = context_ids_[device];
  // What cannot be told, as at exit or after a fault, has not changed.
  if (Failed(Ready()) || !api_.contexts) return known;
  if (!HasContext(device)) return known = 0;
  CUdevice handle = 0;
  CUcontext primary = nullptr;
  if (api_.device_get(&handle, device) != CUDA_SUCCESS ||
      api_.primary_retain(&primary, handle) != CUDA_SUCCESS) {
    return known;
  }
  unsigned long long id = 0;
  if (api_.context_id(primary, &id) == CUDA_SUCCESS) known = id + 1;
  api_.primary_release(handle);
  return known;
}

Status Runtime::CheckContext() {
  CUcontext current = nullptr;
  unsigned long long id = 0;
  // A context with no id was reset, and the runtime will start it afresh.
  if (!api_.contexts || api_.get_current(&current) != CUDA_SUCCESS ||
      current == nullptr || api_.context_id(current, &id) != CUDA_SUCCESS) {
    return Status::kSuccess;
  }
  const Status status = CheckPrimary(current);
  return status == Status::kForeignContext && InGreenContext()
             ? Status::kSuccess
             : status;
}

bool Runtime::InGreenContext() {
  // The usual answer takes one call, and does not name the legacy stream, which
  // a capture may forbid.
  thread_local CUcontext known_primary = nullptr;
  CUcontext current = nullptr;
  if (api_.stream_green_context == nullptr ||
      api_.get_current(&current) != CUDA_SUCCESS || current == nullptr ||
      current == known_primary) {
    return false;
  }
  if (!Failed(CheckPrimary(current))) {
    known_primary = current;
    return false;
  }
  void* green = nullptr;
  return api_.stream_green_context(CU_STREAM_LEGACY, &green) == CUDA_SUCCESS &&
         green != nullptr;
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
  if (!Runtime::api().contexts) {
    status = ToStatus(cudaSetDevice(device));
    switched_ = !Failed(status);
    return status;
  }
  return SwapInPrimary(device);
}

Status DeviceGuard::SwapInPrimary(int device) {
  const EntryPoints& api = Runtime::api();
  CUcontext primary = nullptr;
  Status status = ToStatus(api.get_current(&previous_context_));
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
