// The conditions that a CUDA call must be made in: a runtime that is still
// alive, the right context, the right capture mode, and no trace left after.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "cucache/types.h"
#include "driver/cuda/entry_points.h"
#include "driver/status_text.h"

namespace cucache::detail::cuda {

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

  // Whether it has been started, and the calls about contexts may be made.
  static bool HasDriverApi() {
    return state_.load(std::memory_order_acquire) == Status::kSuccess &&
           api_.contexts;
  }
  // See Driver::ContextId. Mostly the thread's context is the one last seen,
  // which takes one call.
  static std::uint64_t ContextId(int device) {
    const std::uint64_t last =
        context_ids_[static_cast<unsigned>(device) % kRemembered].load(
            std::memory_order_relaxed);
    unsigned long long id = 0;
    return HasDriverApi() && static_cast<unsigned>(device) < kRemembered &&
                   api_.context_id(nullptr, &id) == CUDA_SUCCESS &&
                   id + 1 == last
               ? last
               : FindContextId(device);
  }

  // The rest may be used once Ready has succeeded.
  static int devices() { return devices_.load(std::memory_order_relaxed); }
  static const EntryPoints& api() { return api_; }
  static bool HasContext(int device);
  static Status CheckContext();
  // A green context is a share of a device's processors. It uses the primary
  // context's memory and events, but has a default stream of its own, and a
  // wait for the device made in it covers its own streams alone.
  static bool InGreenContext();
  // Whether a runtime call on this thread would create a context on device 0,
  // although the program may be using another.
  static bool ThreadLacksContext();

 private:
  static constexpr Status kUnstarted = Status::kNotReady;
  static constexpr unsigned kRemembered = 64;
  static void Start();
  static std::uint64_t FindContextId(int device);

  static std::atomic<Status> state_;
  static std::atomic<int> devices_;
  static EntryPoints api_;
  static inline std::array<std::atomic<std::uint64_t>, kRemembered>
      context_ids_{};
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

  // Use one of these, once. Enter stays in a green context of that device.
  Status SwapInPrimary(int device);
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

// Sets which calls a graph capture forbids this thread, for a scope.
class CaptureModeGuard {
 public:
  explicit CaptureModeGuard(cudaStreamCaptureMode mode)
      : mode_(mode), swapped_(!Failed(Swap())) {}
  CaptureModeGuard(const CaptureModeGuard&) = delete;
  CaptureModeGuard& operator=(const CaptureModeGuard&) = delete;
  ~CaptureModeGuard() {
    if (swapped_) Swap();
  }

  cudaStreamCaptureMode previous() const { return mode_; }

 private:
  Status Swap() {
    return ToStatus(cudaThreadExchangeStreamCaptureMode(&mode_));
  }

  cudaStreamCaptureMode mode_;
  bool swapped_;
};

}  // namespace cucache::detail::cuda
