// Lifetimes for items that came with conflicts instead. The conflicts of a real
// computation usually arise from lifetimes, and the skyline search needs them.
#pragma once

#include "packer/effort.h"
#include "packer/instance.h"

namespace cucache::detail {

struct Schedule {
  Instance instance;  // The same items, with lifetimes and no neighbours.
  // Every conflict is always kept. This says that none was added.
  bool exact = false;
};

// Takes time and memory quadratic in the number of items.
Schedule InferSchedule(const PlanProblem& problem, const Instance& instance,
                       Effort& effort);

}  // namespace cucache::detail
