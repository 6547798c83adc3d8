// What the policies decide from. They are pure functions of these two: they
// take no lock and call no driver. Only eviction changes anything: the cache
// that it is given.
#pragma once

#include <atomic>

#include <array>

#include "core/block.h"
#include "cucache/options.h"
#include "policy/budget.h"
#include "policy/tuning.h"

namespace cucache::detail {

// Set in a program whose cudaMalloc is intercepted. It may hand a block to a
// library whose cudaFree is not.
inline constinit std::atomic<bool> unseen_frees_possible = false;

// How a pool behaves. It changes only if `mapped` falls back to `segments`.
struct Policy {
  Source source = Source::kSegments;  // The one in effect.
  bool stitches = false;              // Memory may be mapped again, in views.
  bool overlaps = false;  // No fence, wait or release while there is room.
  // A freed block serves no other stream until the device has been waited for.
  bool keeps_to_stream = false;
  double delete_factor = 0;

  bool maps() const { return source == Source::kMapped; }
};

// The source that the options choose for a kind of memory.
Source SourceFor(const CuAllocatorOptions& options, MemoryKind kind);
// `source` is the one in effect.
Policy PolicyFor(const CuAllocatorOptions& options, MemoryKind kind,
                 Source source);
// For a pool on a device of `device_bytes`.
Budget BudgetFor(const CuAllocatorOptions& options, MemoryKind kind,
                 std::size_t device_bytes);

// How a pool stands, in bytes.
struct Accounts {
  Budget budget;
  std::size_t in_use = 0;
  std::size_t peak = 0;      // In use, since the last Trim.
  std::size_t obtained = 0;  // From the driver, as asked for.
  std::size_t held = 0;      // The same, with the driver's rounding.
  std::array<std::size_t, kZones> by_zone{};  // Divides `obtained`.
  std::size_t before_climb = 0;  // What was held at the last dip in use.

  // The peak, once a request of `size` is live.
  std::size_t PeakWith(std::size_t size) const {
    return std::max(peak, in_use + size);
  }
  // What the limit and the device leave for growth.
  std::size_t left() const { return Minus(budget.capacity(), held); }
  bool over_limit() const { return held > budget.limit(); }
};

inline const tuning::Mapped& MappedTuning(const Accounts& accounts) {
  return accounts.budget.factor() < tuning::kTightFactor ? tuning::kTight
                                                         : tuning::kUsual;
}

}  // namespace cucache::detail
