// The devices whose work may be using another device's memory, as the program
// has told. It is true of the process, and is never taken back, since work that
// is queued goes on after access has been disabled.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace cucache::detail {

// A set of devices. Those that share a bit are only waited for more often.
using DeviceBits = std::uint64_t;
constexpr DeviceBits BitOf(int device) { return DeviceBits{1} << device % 64; }

class Peers {
 public:
  static void Add(int user, int owner) { users_[owner % 64] |= BitOf(user); }
  static DeviceBits Of(int owner) { return users_[owner % 64]; }

 private:
  static inline std::array<std::atomic<DeviceBits>, 64> users_{};
};

}  // namespace cucache::detail
