#pragma once

#include <cstddef>
#include <cstdint>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "cucache/allocator.h"
#include "cucache/prices.h"
#include "trace/replay/player.h"
#include "trace/trace.h"

namespace cucache::trace {

struct ReplayOptions {
  // Its `driver` is used if there is one. Otherwise kCuda is the GPU, and any
  // other backend a fresh simulator in its timing mode. `device` is ignored.
  CuAllocatorOptions allocator;
  std::size_t capacity = 0;  // Of each simulated device; 0 is their default.
  std::uint64_t repeat = 1;
  bool with_tags = true;     // For the allocator's own report and recording.
  bool with_limits = false;  // Those that the recorded program set.
  // Takes no hits, as a program that is being recorded does not. It is slower,
  // and hears sooner of other streams' work, which moves some blocks.
  bool as_recorded = false;
  Progress progress;
};

// With several pools, a peak is the sum of theirs. The allocator's teardown is
// not counted.
struct ReplayResult {
  struct Pass {
    std::uint64_t driver_calls = 0;   // In this pass alone.
    std::size_t peak_held_bytes = 0;  // Up to its end.
    // These are modelled, and 0 on a GPU. The time is the host's and the
    // simulator's prices together.
    std::uint64_t stalls = 0;
    double priced_ns_per_op = 0;
  };

  Backend backend = Backend::kSim;
  std::string device_name;
  std::size_t capacity_bytes = 0;
  std::size_t peak_held_bytes = 0;
  std::uint64_t driver_calls = 0;
  double ns_per_op = 0;
  std::vector<Pass> passes;
  std::vector<CuAllocatorStats> pools;  // As Trace::pools, at the end.
};

// A trace with an allocator of its own, which can be looked at afterwards.
class Replayer {
 public:
  // Throws InvalidArgument if the backend has too few devices.
  Replayer(const Trace& trace, const ReplayOptions& options);

  // `pause` watches the first pass. Throws DoesNotFit.
  ReplayResult Run(const Player::Pause& pause = nullptr);
  // The figures up to now, as after a failure, without `passes`.
  ReplayResult ResultSoFar() const;
  const std::vector<ReplayResult::Pass>& passes() const { return passes_; }

  const CuMemoryAllocator& allocator() const { return allocator_; }
  CuAllocatorStats Stats(std::size_t pool) const;
  const void* Pointer(std::uint32_t slot) const {
    return player_.Pointer(slot);
  }

 private:
  Replayer(const Trace& trace, const ReplayOptions& options,
           const std::shared_ptr<Driver>& driver);
  void PlayPass(std::uint64_t pass, const Player::Pause& pause);
  CallCosts Costs() const;

  const Trace& trace_;
  const ReplayOptions options_;
  const std::vector<int> devices_;  // By pool.
  CuMemoryAllocator allocator_;
  Player player_;
  std::vector<ReplayResult::Pass> passes_;
  std::uint64_t driver_calls_ = 0;  // In those passes.
};

inline ReplayResult Replay(const Trace& trace, const ReplayOptions& options) {
  return Replayer(trace, options).Run();
}

// "a simulated device of 80.00 GiB".
std::string DescribeDevice(const ReplayResult& result);

// The same settings on the simulator, writing no report and no recording.
ReplayOptions ForTrial(ReplayOptions options);

// The allocator warns as it nears exhaustion, which is what a trial is for.
class SilentStderr {
 public:
  SilentStderr() = default;
  SilentStderr(const SilentStderr&) = delete;
  SilentStderr& operator=(const SilentStderr&) = delete;
  ~SilentStderr() { std::cerr.rdbuf(saved_); }

 private:
  std::streambuf* saved_ = std::cerr.rdbuf(nullptr);
};

}  // namespace cucache::trace
