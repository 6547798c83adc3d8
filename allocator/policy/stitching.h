// Stitching: which scattered free memory is joined into one block.
//
// A chunk may be mapped at several addresses at once. A view is a range of new
// addresses over chunks from anywhere in the arena. A block in a view starts in
// the free end of one run of chunks, covers any number of wholly free runs, and
// ends in the free start of another.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/chunks.h"
#include "policy/growth.h"

namespace cucache::detail {

// Free memory that a request may use: by address, and each as long as it can
// be.
using FreeRanges = std::span<const Range>;

// Where in a view of `runs` a block can lie, all its bytes being free: the
// offset of the first such place, or nothing.
std::optional<std::size_t> FindInView(std::span<const Range> runs,
                                      FreeRanges free, std::size_t size,
                                      std::size_t alignment);

// The runs of whole chunks for a new view. No chunk is in it twice.
struct ViewPlan {
  std::vector<Range> runs;
  std::size_t bytes = 0;  // The block that it can hold; maybe less than `size`.
};
ViewPlan PlanView(const Chunks& chunks, FreeRanges free, std::size_t size,
                  std::size_t alignment);

enum class Stitching { kNever, kIfWorthIt, kIfPossible };

// Whether a view of `stitchable` bytes is better than growing by all that the
// request lacks. A view costs a call for each chunk, so it is not worth it
// while the pool is close to its peak.
bool ShouldStitch(const Accounts& accounts, const Shortage& shortage,
                  std::size_t stitchable, Stitching stitching);

}  // namespace cucache::detail
