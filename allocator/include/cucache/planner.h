// Gives buffers offsets in one range of bytes, so that those that must coexist
// do not overlap. It knows nothing of devices; docs/packer.md is the guide.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cucache/export.h"

namespace cucache {

// The first and the last step at which a buffer is used.
struct Lifetime {
  std::int64_t first = 0;
  std::int64_t last = 0;
};

struct PlanBuffer {
  std::size_t bytes = 0;
  std::optional<Lifetime> lifetime{};
  std::size_t alignment = 1;            // Any positive number.
  std::optional<std::size_t> offset{};  // Pins the buffer.
  std::string name{};                   // For messages; else its index is used.
};

// Two buffers must coexist if their lifetimes share a step, or if `conflicts`
// pairs their indices.
struct PlanProblem {
  std::vector<PlanBuffer> buffers{};
  std::vector<std::pair<std::size_t, std::size_t>> conflicts{};
  // The search stops at the first plan that fits this. Without it, the search
  // looks for the smallest.
  std::optional<std::size_t> capacity{};
};

// How long to look for a better plan than the first, which is always finished.
// The same problem, steps and seed give the same plan, unless time runs out.
struct PlanBudget {
  static constexpr std::uint64_t kNoLimit =
      std::numeric_limits<std::uint64_t>::max();

  // A step is a fixed amount of work, of the order of a microsecond.
  std::uint64_t steps = 250'000;
  double seconds = std::numeric_limits<double>::infinity();
  std::uint64_t seed = 0;
};

struct Plan {
  enum class Fit {
    kFits,        // Or no capacity was given.
    kImpossible,  // No plan fits: that is proved.
    kNotFound,    // The budget ran out first.
  };

  // The smallest plan found. It is valid even if it does not fit.
  std::vector<std::size_t> offsets;
  std::size_t total = 0;
  std::size_t lower_bound = 0;  // PlanLowerBound.
  Fit fit = Fit::kFits;
  bool optimal = false;  // No plan is smaller: that is proved.
  std::uint64_t steps = 0;
};

// Throws InvalidArgument for a lifetime that ends before it starts, a conflict
// that names no buffer, an alignment of 0, or a pin that is misaligned or
// collides with another; and SizeOverflow if the sizes cannot be added up.
CUCACHE_API Plan PlanOffsets(const PlanProblem& problem,
                             const PlanBudget& budget = {});

// The largest sum of sizes live at one step. A single buffer, a conflicting
// pair or the end of a pinned buffer raises it where that is larger.
CUCACHE_API std::size_t PlanLowerBound(const PlanProblem& problem);

}  // namespace cucache
