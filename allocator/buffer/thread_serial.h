#pragma once

#include <atomic>
#include <cstdint>

namespace cucache::detail {

// Names the calling thread, from 1. Unlike std::thread::id it is never reused.
inline std::uint64_t ThreadSerial() {
  static std::atomic<std::uint64_t> last{0};
  static thread_local const std::uint64_t serial = ++last;
  return serial;
}

}  // namespace cucache::detail
