#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "cucache/allocator.h"
#include "trace/replay/player.h"
#include "trace/trace.h"

namespace cucache::trace {

struct ReplayOptions {
  // Its `driver` is used if there is one. Otherwise kCuda is the GPU, and any
  // other backend a fresh simulator in its timing mode. `device` is ignored.
  CuAllocatorOptions allocator;
  std::size_t capacity = 0;  // Of each simulated device; 0 is their default.
  std::uint64_t repeat = 1;
  Progress progress;
};

// With several pools, a peak is the sum of theirs. The allocator's teardown is
// not counted.
struct ReplayResult {
  struct Pass {
    std::uint64_t driver_calls = 0;   // In this pass alone.
    std::size_t peak_held_bytes = 0;  // Up to its end.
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

  // `pause` watches the first pass. Throws OutOfMemory.
  ReplayResult Run(const Player::Pause& pause = nullptr);

  const CuMemoryAllocator& allocator() const { return allocator_; }
  CuAllocatorStats Stats(std::size_t pool) const;

 private:
  Replayer(const Trace& trace, const ReplayOptions& options,
           const std::shared_ptr<Driver>& driver);
  void PlayPass(std::uint64_t pass, const Player::Pause& pause);

  const Trace& trace_;
  const ReplayOptions options_;
  const std::vector<int> devices_;  // By pool.
  CuMemoryAllocator allocator_;
  Player player_;
};

inline ReplayResult Replay(const Trace& trace, const ReplayOptions& options) {
  return Replayer(trace, options).Run();
}

// "a simulated device of 80.00 GiB".
std::string DescribeDevice(const ReplayResult& result);

// If no capacity is set and the trace would crowd the simulator's default, sets
// one with room to spare.
void MakeRoom(const Trace& trace, ReplayOptions& options);

// The same settings on the simulator, writing no report and no recording.
ReplayOptions ForTrial(ReplayOptions options);

// The smallest simulated device on which the trace completes, to 0.5%. Silences
// std::cerr meanwhile. Throws OutOfMemory if no device would do, as under a
// `limit` that is too low.
std::size_t MinCapacity(const Trace& trace, const ReplayOptions& options);

}  // namespace cucache::trace
