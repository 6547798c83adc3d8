// What the policies decide from. They are pure functions of these two: they
// take no lock and call no driver. Only eviction changes anything: the cache
// that it is given.
#pragma once

#include <array>

#include "core/block.h"
#include "cucache/options.h"
#include "policy/tuning.h"

namespace cucache::detail {

inline constexpr std::size_t kUnlimited = SIZE_MAX;

// How a pool behaves. Fixed for its life.
struct Policy {
  // False with caching off. A block is then only as long as its first request,
  // whatever its rounded size, and so must serve no other.
  bool reuses = true;
  bool splits = true;     // False where each block is an allocation of its own.
  bool maps = false;      // Memory is mapped into reserved addresses.
  bool stitches = false;  // And may be mapped again, in views.
  bool overlaps = false;  // No fence, wait or release while there is room.
  bool exchanges = false;       // See TooLargeToCut.
  std::size_t small_limit = 0;  // The largest request of the small zone.
  std::size_t cache_share = 1;  // Of the peak, for each stream's cache.
  double delete_factor = 0;

  Zone ZoneOf(std::size_t size) const {
    return size > small_limit ? kLargeZone : kSmallZone;
  }
};

// The source that the options choose for a kind of memory.
Source SourceFor(const CuAllocatorOptions& options, MemoryKind kind);
// `source` is the one in effect.
Policy PolicyFor(const CuAllocatorOptions& options, MemoryKind kind,
                 Source source);
// The option for that kind; 0 is no limit.
std::size_t LimitOf(const CuAllocatorOptions& options, MemoryKind kind);

// How a pool stands, in bytes.
struct Accounts {
  std::size_t in_use = 0;
  std::size_t peak = 0;      // In use, since the last Trim.
  std::size_t obtained = 0;  // From the driver, as asked for.
  std::size_t held = 0;      // The same, with the driver's rounding.
  std::size_t peak_held = 0;
  std::array<std::size_t, kZones> by_zone{};  // Divides `obtained`.
  std::size_t last_grown_for = 0;             // That request's size.
  std::size_t returned = 0;  // Since the last Trim, and not yet taken again.
  std::size_t before_climb = 0;  // What was held at the last dip in use.
  bool defers = false;  // It has had a deferred free since the last Trim.

  double factor = 1;  // memory_factor, which exhaustion lowers.
  std::size_t limit = kUnlimited;
  std::size_t device = kUnlimited;  // Its total memory.
  std::size_t reservation = 0;      // initial_reservation, until it is trimmed.

  // No single request can be larger.
  std::size_t capacity() const { return limit < device ? limit : device; }
  // The peak, once a request of `size` is live.
  std::size_t PeakWith(std::size_t size) const {
    return peak > in_use + size ? peak : in_use + size;
  }
};

inline const tuning::Mapped& MappedTuning(double memory_factor) {
  return memory_factor < tuning::kTightFactor ? tuning::kTight : tuning::kUsual;
}

inline std::size_t Scale(std::size_t bytes, double factor) {
  const double scaled = static_cast<double>(bytes) * factor;
  return static_cast<std::size_t>(scaled < 0x1p62 ? scaled : 0x1p62);
}

}  // namespace cucache::detail
