// Counts and times the calls that take or return memory or addresses.
#pragma once

#include <atomic>
#include <chrono>

#include "cucache/stats.h"

namespace cucache::detail {

class DriverMeter {
 public:
  template <typename Call>
  Status Run(Call call) {
    const auto start = std::chrono::steady_clock::now();
    const Status status = call();
    const std::chrono::nanoseconds taken =
        std::chrono::steady_clock::now() - start;
    nanoseconds_ += taken.count();
    ++calls_;
    return status;
  }

  void CountRelease() { ++releases_; }

  void FillStats(CuAllocatorStats* stats) const {
    stats->driver_calls = calls_;
    stats->releases = releases_;
    stats->driver_seconds = static_cast<double>(nanoseconds_) * 1e-9;
  }

 private:
  std::atomic<std::uint64_t> calls_{0};
  std::atomic<std::uint64_t> releases_{0};
  std::atomic<std::int64_t> nanoseconds_{0};
};

}  // namespace cucache::detail
