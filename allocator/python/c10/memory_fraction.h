// A device's cap, which cucache's pool and the private ones share. cucache's
// own limit is kept at what the private pools leave of it.
#pragma once

#include <array>
#include <mutex>
#include <optional>

#include "tensor_accounts.h"

namespace cucache::pytorch {

class MemoryFraction {
 public:
  double Get(DeviceIndex device);
  void Set(double fraction, DeviceIndex device);
  // In bytes, or 0 if there is none.
  std::size_t Cap(DeviceIndex device);

  // Counts a private pool's segment, or returns false if it would pass the cap.
  bool Charge(DeviceIndex device, std::size_t bytes);
  void Refund(DeviceIndex device, std::size_t bytes);

 private:
  struct DeviceCap {
    std::size_t bytes = 0;
    std::optional<double> fraction;  // As it was given, if it was.
    std::size_t charged = 0;
    std::optional<std::size_t> limit;  // What cucache's was last set to.
  };

  // These need the lock.
  DeviceCap& Current(DeviceIndex device);
  static void Apply(DeviceCap& cap, DeviceIndex device);

  std::mutex mutex_;
  std::array<DeviceCap, C10_COMPILE_TIME_MAX_GPUS> caps_;
};

}  // namespace cucache::pytorch
