// The record kept for each range of device addresses, whatever its state.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cucache/types.h"

namespace cucache::detail {

using Address = std::uintptr_t;

inline constexpr std::size_t kMiB = std::size_t{1} << 20;

// No request may reach this, so sums and roundings of sizes cannot wrap.
inline constexpr std::size_t kMaxRequest = std::size_t{1} << 47;

// `unit` is a power of two.
constexpr std::size_t RoundUp(std::size_t value, std::size_t unit) {
  return (value + unit - 1) & ~(unit - 1);
}

constexpr std::size_t RoundDown(std::size_t value, std::size_t unit) {
  return value & ~(unit - 1);
}
// a - b, or 0 if that would be negative.
constexpr std::size_t Minus(std::size_t a, std::size_t b) {
  return a > b ? a - b : 0;
}

struct Range {
  Address address = 0;
  std::size_t size = 0;

  Address end() const { return address + size; }
};

inline Address AddressOf(const void* pointer) {
  return reinterpret_cast<Address>(pointer);
}
inline void* PointerTo(Address address) {
  return reinterpret_cast<void*>(address);
}

// Small blocks are kept in regions of their own, where they cannot pin or
// divide the large ones' memory.
enum Zone : std::uint8_t {
  kSmallZone,
  kLargeZone,
  kViewZone,  // A stitched block, which is in no region.
};
inline constexpr int kZones = 2;  // Of the arena.

// A node of a circular list.
struct Link {
  Link* next;
  Link* prev;
};

class FreeSpans;

struct Block : Link {
  enum State : std::uint8_t {
    kLive,      // The user's. In the pointer table.
    kWatched,   // Live, with a record of other users that Free must read.
    kCached,    // In a cache, and still in the pointer table.
    kHeldBack,  // Freed on no stream, and still in the pointer table.
    kFree,      // A free span of the arena.
    kClaimed,   // In no list: in transit, or waiting for streams or a graph.
    kHole,      // Reserved addresses with no memory behind them.
  };

  Address address;
  std::size_t size;
  union {
    std::uint64_t owner;    // The stream that took it, or whose cache has it.
    const FreeSpans* list;  // Of a free span.
  };
  union {
    std::size_t used;        // Live: the request, as bytes in use count it.
    std::uint64_t freed_at;  // Cached: the pool's count of frees.
    std::uint64_t stamp;     // Otherwise: its last use, on some timeline.
  };
  Block* chain;  // The next in its slot of the pointer table.
  union {
    std::uint32_t tag;    // Of a live block.
    std::uint32_t round;  // Of a free span: see FreeSpans::ForEachRecent.
  };
  std::uint16_t bin;
  State state;
  Zone zone;
  Block* left;  // Neighbours by address; null at the ends of a region.
  Block* right;
  std::size_t region;  // The size of its region.
  bool guards_start;   // Only of a region's first block: see Offset.

  Address end() const { return address + size; }
  Range range() const { return {address, size}; }
  bool live() const { return state <= kWatched; }

  // The bytes to skip so as to start at a multiple of `alignment`, which is at
  // least kMinAlignment.
  std::size_t Padding(std::size_t alignment) const {
    // Every block has the least alignment, so for that this folds to 0.
    return -address & (alignment - kMinAlignment);
  }
  // Where a request is cut from this span. A cudaFree of a segment's first byte
  // would take the whole segment, so a guarded one gives that byte only to an
  // aligned request that leaves no room for a neighbour.
  std::size_t Offset(std::size_t bytes, std::size_t alignment) const {
    const std::size_t padding = Padding(alignment);
    if (alignment == kMinAlignment || !guards_start) [[likely]] {
      return padding;
    }
    const bool shared = right != nullptr || bytes + alignment <= size;
    return padding == 0 && shared ? alignment : padding;
  }
  bool Fits(std::size_t bytes, std::size_t alignment) const {
    return Offset(bytes, alignment) + bytes <= size;
  }
};

// Throws Error: a self-check found that `invariant` does not hold.
void Require(bool holds, const char* invariant);

}  // namespace cucache::detail
