// A PlanProblem, checked and put in the form that the planners work on.
#pragma once

#include <cstdint>
#include <vector>

#include "cucache/planner.h"

namespace cucache::detail {

// Sizes and offsets. An instance's sizes, paddings and highest pin add up to at
// most kMaxHeight, so a height plus a size never overflows.
using Height = std::int64_t;
inline constexpr Height kMaxHeight = (Height{1} << 62) - 1;

inline Height AlignUp(Height height, Height alignment) {
  if (alignment == 1) return height;
  return (height + alignment - 1) / alignment * alignment;
}

// The offsets [begin, end).
struct Extent {
  Height begin = 0;
  Height end = 0;
};

struct Item {
  Height size = 0;
  Height alignment = 1;
  Height pin = -1;
  // It is live in the slices [begin, end): none if it has no lifetime or size.
  int begin = 0;
  int end = 0;
  std::vector<int> neighbours;  // Conflicts that the slices do not imply.

  bool pinned() const { return pin >= 0; }
  bool SharesSlice(const Item& other) const {
    return begin < other.end && other.begin < end;
  }
};

using Offsets = std::vector<Height>;

// Time is cut into slices, one for each largest set of items live together.
struct Instance {
  // Throws as PlanOffsets does, except for pins that collide.
  explicit Instance(const PlanProblem& problem);

  Height Total(const Offsets& offsets) const;

  std::vector<Item> items;
  std::vector<Height> loads;  // The bytes live in each slice.
  Height lower_bound = 0;
  Height unit = 0;  // Some smallest plan has only multiples of this.
  bool has_neighbours = false;
};

// "buffer 'name'", or "buffer 3".
std::string DescribeBuffer(const PlanProblem& problem, std::size_t index);

}  // namespace cucache::detail
