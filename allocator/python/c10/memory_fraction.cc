#include "memory_fraction.h"

#include <c10/cuda/CUDAException.h>

#include <algorithm>

namespace cucache::pytorch {
namespace {

double Capacity(DeviceIndex device) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device));
  return static_cast<double>(properties.totalGlobalMem);
}

// It is never 0, which would mean no cap.
std::size_t ShareOf(DeviceIndex device, double fraction) {
  return std::max<std::size_t>(
      static_cast<std::size_t>(fraction * Capacity(device)), 1);
}

}  // namespace

MemoryFraction::DeviceCap& MemoryFraction::Current(DeviceIndex device) {
  DeviceCap& cap = caps_[device];
  if (const std::size_t limit = GetStats(device).limit; limit != cap.limit) {
    // The limit is the options', or has been set by someone else.
    cap.bytes = limit;
    cap.fraction.reset();
  }
  return cap;
}

void MemoryFraction::Apply(DeviceCap& cap, DeviceIndex device) {
  const std::size_t limit =
      cap.bytes == 0 ? 0 : cap.bytes - std::min(cap.charged, cap.bytes - 1);
  SetLimit(limit, device);
  cap.limit = limit;
}

double MemoryFraction::Get(DeviceIndex device) {
  const std::lock_guard lock(mutex_);
  const DeviceCap& cap = Current(device);
  if (cap.bytes == 0) return 1;
  if (cap.fraction) return *cap.fraction;
  return std::min(1.0, static_cast<double>(cap.bytes) / Capacity(device));
}

void MemoryFraction::Set(double fraction, DeviceIndex device) {
  const std::lock_guard lock(mutex_);
  DeviceCap& cap = caps_[device];
  cap.bytes = fraction == 1 ? 0 : ShareOf(device, fraction);
  cap.fraction = fraction;
  Apply(cap, device);
}

std::size_t MemoryFraction::Cap(DeviceIndex device) {
  const std::lock_guard lock(mutex_);
  return Current(device).bytes;
}

bool MemoryFraction::Charge(DeviceIndex device, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  DeviceCap& cap = Current(device);
  const std::size_t held = cap.charged + GetStats(device).held_bytes;
  if (cap.bytes != 0 && bytes > cap.bytes - std::min(held, cap.bytes)) {
    return false;
  }
  cap.charged += bytes;
  if (cap.bytes != 0) Apply(cap, device);
  return true;
}

void MemoryFraction::Refund(DeviceIndex device, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  DeviceCap& cap = Current(device);
  cap.charged -= bytes;
  if (cap.bytes != 0) Apply(cap, device);
}

}  // namespace cucache::pytorch
