// Which devices' work may be using another device's memory. CUDA cannot be
// asked, so the program tells. It is true of the process, and is never taken
// back, since work that is queued goes on after access has been disabled.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace cucache::detail {

class Peers {
 public:
  static void Add(int user, int owner) { users_[Slot(owner)] |= Bit(user); }

  static bool Any(int owner) { return users_[Slot(owner)] != 0; }
  static bool Uses(int user, int owner) {
    return (users_[Slot(owner)] & Bit(user)) != 0;
  }

 private:
  // Devices that share a slot are only waited for more often.
  static constexpr unsigned kSlots = 64;
  static unsigned Slot(int device) {
    return static_cast<unsigned>(device) % kSlots;
  }
  static std::uint64_t Bit(int device) {
    return std::uint64_t{1} << Slot(device);
  }

  static inline std::array<std::atomic<std::uint64_t>, kSlots> users_{};
};

}  // namespace cucache::detail
