// A list of allocations and frees that any allocator can replay.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace bench {

inline constexpr std::size_t kMiB = std::size_t{1} << 20;
inline constexpr std::size_t kGiB = std::size_t{1} << 30;
inline constexpr std::size_t kDefaultCapacity = 80 * kGiB;

struct Op {
  // With rows padded, so that a peer with no pitched call is not charged for
  // working that out. A free repeats it.
  std::size_t bytes = 0;
  std::size_t row_bytes = 0;
  std::uint32_t rows = 0;    // 0 is a free.
  std::uint32_t slot = 0;    // Where the block's address is kept.
  std::uint32_t stream = 0;  // Below Workload::streams.
};

// Consecutive operations that one thread makes.
struct Turn {
  std::size_t end = 0;  // The index of the operation after its last.
  int thread = 0;
};

// How far the device is behind the host.
struct Lag {
  std::size_t batch_ops = 0;  // 0 is a device that is always idle.
  // After each batch, the device finishes all but this many.
  std::size_t batches_in_flight = 0;
};

struct Workload {
  std::string name;
  std::vector<Op> ops;
  std::vector<Turn> turns;  // In order. Thread 0 makes whatever follows them.
  std::size_t slots = 0;
  std::uint32_t streams = 1;
  std::size_t alignment = 0;
  bool pinned = false;
  Lag lag;
  std::size_t peak_live_bytes = 0;
  std::size_t capacity = kDefaultCapacity;  // Of its simulated device.
  std::vector<std::string> notes;           // What was left out, for the user.
};

// The traces in a folder, by name. Throws if there are none.
std::vector<std::string> TracesIn(const std::string& folder);
// Keeps the first `max_ops` allocations and frees of the fullest device. Throws
// cucache::InvalidArgument.
Workload LoadWorkload(const std::string& path, std::size_t max_ops = SIZE_MAX);

// The most that is live at once. Pinned memory counts until the device has
// finished with it, since no allocator can hand it out before.
std::size_t PeakLiveBytes(const Workload& workload);
// The same with the driver's rounding: what plain cudaMalloc needs.
std::size_t PeakPlainBytes(const Workload& workload);

// The frees of the blocks that `ops` leave live.
std::vector<Op> ClosingFrees(std::span<const Op> ops, std::size_t slots);
// With those frees at its end, so that it can be repeated.
Workload Closed(Workload workload);

}  // namespace bench
