// The ways to make a CUDA call, from the cheapest up.
#pragma once

#include <future>
#include <system_error>

#include "cucache/driver.h"
#include "driver/cuda/runtime.h"

namespace cucache::detail::cuda {

// For a call that needs no context.
template <typename Call>
Status Plain(Call call) {
  const Status status = Runtime::Ready();
  return Failed(status) ? status : ToStatus(call());
}

template <typename Call>
Status OnDevice(int device, Call call) {
  return Plain([&] {
    DeviceGuard guard;
    const Status status = guard.Enter(device);
    return Failed(status) ? status : ToStatus(call());
  });
}

// A created stream names its own device, so any context will do. A thread with
// none borrows `device`'s, or if that is unknown (-1) any that exists.
template <typename Call>
Status OnStream(int device, StreamHandle stream, Call call) {
  return Plain([&] {
    if (!IsDefaultStream(stream)) {
      if (!Runtime::ThreadLacksContext()) return ToStatus(call());
      for (int i = 0; device < 0 && i < Runtime::devices(); ++i) {
        if (Runtime::HasContext(i)) device = i;
      }
    }
    return OnDevice(device, call);
  });
}

// For a call that a graph capture would forbid.
template <typename Call>
Status Relaxed(int device, Call call) {
  return OnDevice(device, [&] {
    const CaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    return ToStatus(call());
  });
}

// For a call, made with `device` current, that concerns the whole device or
// makes something that must outlast a green context.
template <typename Call>
Status InPrimary(int device, Call call) {
  DeviceGuard guard;
  const Status status = Runtime::InGreenContext() ? guard.SwapInPrimary(device)
                                                  : Status::kSuccess;
  return Failed(status) ? status : ToStatus(call());
}

template <typename Call>
Status RelaxedInPrimary(int device, Call call) {
  return Relaxed(device, [&] { return InPrimary(device, call); });
}

// For a call whose failure the pool may recover from. CUDA has one last-error
// slot for each thread, so while the program has an error pending in this one,
// another thread makes the call.
template <typename Call>
Status SparingPendingError(int device, Call call) {
  const auto run = [&] { return RelaxedInPrimary(device, call); };
  if (Failed(Runtime::Ready()) || cudaPeekAtLastError() == cudaSuccess) {
    return run();
  }
  try {
    return std::async(std::launch::async, run).get();
  } catch (const std::system_error&) {
    return run();
  }
}

template <typename Call>
Status Virtual(int device, Call call) {
  return Relaxed(device, [&] {
    const EntryPoints& api = Runtime::api();
    return api.virtual_memory ? ToStatus(call(api)) : Status::kNotSupported;
  });
}

// Null must mean the legacy stream however this file is compiled. So does the
// per-thread handle in a green context, which has just one default stream.
inline cudaStream_t Explicit(StreamHandle stream) {
  const bool legacy = stream == nullptr || (stream == PerThreadStream() &&
                                            Runtime::InGreenContext());
  return legacy ? LegacyStream() : stream;
}

// In a green context, the work that a caller means by a default stream may be
// on that context's or on the device's. So `here` is run for the one, and then
// `primary` for the other. Anywhere else `here` is all.
template <typename Here, typename Primary>
Status OnBothDefaults(int device, StreamHandle stream, Here here,
                      Primary primary) {
  const Status status = ToStatus(here());
  return Failed(status) || !IsDefaultStream(stream) ||
                 !Runtime::InGreenContext()
             ? status
             : InPrimary(device, primary);
}

}  // namespace cucache::detail::cuda
