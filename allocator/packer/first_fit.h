// The greedy planner: each item in turn takes the lowest offset that is free.
// Only among many thousands that all overlap does it settle for a higher one.
#pragma once

#include <cstdint>
#include <vector>

#include "packer/instance.h"

namespace cucache::detail {

// Pinned items, then the rest from the largest down, the longer-lived first.
std::vector<int> LargestFirst(const Instance& instance);

struct FirstFitResult {
  Offsets offsets;
  std::uint64_t work = 0;  // In Effort's units.
};

// `order` lists every item, the pinned ones first. One whose pin is taken comes
// out above it. No item overlaps one of `walls`, which are sorted.
FirstFitResult FirstFit(const Instance& instance, const std::vector<int>& order,
                        const std::vector<Extent>& walls = {});

}  // namespace cucache::detail
