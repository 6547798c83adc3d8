// The conditions that a CUDA call must be made in: a runtime that is still
// alive, the right context, the right capture mode, and no trace left after.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <atomic>

#include "cucache/types.h"
#include "driver/status_text.h"

namespace cucache::detail::cuda {

// Driver functions, found through cudart so that nothing links to libcuda.
// Each group is usable only if its flag is set.
struct EntryPoints {
  bool contexts = false;
  decltype(&cuDeviceGet) device_get = nullptr;
  decltype(&cuDeviceGetAttribute) device_attribute = nullptr;
  decltype(&cuDevicePrimaryCtxGetState) primary_state = nullptr;
  decltype(&cuDevicePrimaryCtxRetain) primary_retain = nullptr;
  decltype(&cuDevicePrimaryCtxRelease) primary_release = nullptr;
  decltype(&cuCtxGetCurrent) get_current = nullptr;
  decltype(&cuCtxSetCurrent) set_current = nullptr;
  decltype(&cuCtxGetId) context_id = nullptr;
  CUresult (*context_device)(CUdevice*) = nullptr;
  CUresult (*stream_context)(CUstream, CUcontext*) = nullptr;

  bool virtual_memory = false;
  decltype(&cuMemGetAllocationGranularity) granularity = nullptr;
  decltype(&cuMemAddressReserve) reserve = nullptr;
  decltype(&cuMemAddressFree) free_addresses = nullptr;
  decltype(&cuMemCreate) create = nullptr;
  decltype(&cuMemRelease) release = nullptr;
  decltype(&cuMemMap) map = nullptr;
  decltype(&cuMemSetAccess) set_access = nullptr;
  decltype(&cuMemUnmap) unmap = nullptr;
};

// Takes our own failure, and nobody else's, out of the last-error slot.
Status Cleared(cudaError_t error);
inline Status ToStatus(cudaError_t error) {
  return error == cudaSuccess || error == cudaErrorNotReady
             ? static_cast<Status>(error)
             : Cleared(error);
}
// The two APIs number their errors alike.
inline Status ToStatus(CUresult result) { return static_cast<Status>(result); }
inline Status ToStatus(Status status) { return status; }

// The process's one CUDA runtime.
class Runtime {
 public:
  // Whether CUDA may be called. Starts it if need be.
  static Status Ready() {
    const Status state = state_.load(std::memory_order_acquire);
    int count = 0;
    return state == kUnstarted ? CountDevices(&count) : state;
  }
  static Status CountDevices(int* count);

  // The rest may be used once Ready has succeeded.
  static int devices() { return devices_.load(std::memory_order_relaxed); }
  static const EntryPoints& api() { return api_; }
  static bool HasContext(int device);
  static Status CheckContext();
  // Whether a runtime call on this thread would create a context on device 0,
  // although the program may be using another.
  static bool ThreadLacksContext();

 private:
  static constexpr Status kUnstarted = Status::kNotReady;
  static void Start();

  static std::atomic<Status> state_;
  static std::atomic<int> devices_;
  static EntryPoints api_;
};

// Makes a device current for a scope. Setting the old device again afterwards
// would create its context, so the thread's context is swapped instead: that
// can put back "none".
class DeviceGuard {
 public:
  DeviceGuard() = default;
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (switched_) Restore();
  }

  Status Enter(int device) {
    return device == 0 && Runtime::devices() == 1 ? Status::kSuccess
                                                  : Switch(device);
  }

 private:
  Status Switch(int device);
  void Restore() const;

  bool switched_ = false;
  int previous_device_ = 0;
  CUcontext previous_context_ = nullptr;
  CUdevice retained_ = 0;
};

// Lets this thread make calls that a graph capture would otherwise forbid.
class RelaxedCapture {
 public:
  RelaxedCapture() : swapped_(!Failed(Swap())) {}
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() {
    if (swapped_) Swap();
  }

 private:
  Status Swap() {
    return ToStatus(cudaThreadExchangeStreamCaptureMode(&mode_));
  }

  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
  bool swapped_;
};

}  // namespace cucache::detail::cuda
