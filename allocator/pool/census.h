// What a heap can tell about itself.
#pragma once

#include <optional>

#include "pool/holdings.h"

namespace cucache::detail {

// What a pool's unused memory could do, if all the work that may be waited for
// had finished.
struct Unused {
  std::size_t largest = 0;     // The longest stretch.
  std::size_t releasable = 0;  // What could go back to the driver.
  // The smallest whole segment that has the size asked about; 0 if none has.
  std::size_t closest = 0;
};
// While the gate is shut less may be waited for, and only a request that is
// `scoped` may have a graph's memory.
Unused Survey(Holdings& held, std::size_t size, bool gate_shut, bool scoped);

// The start of the region or view that has `pointer`, or null.
void* RegionOf(Holdings& held, const void* pointer);
// Copies of blocks. One that is freed but cannot be had yet shows as claimed.
std::optional<Block> BlockAround(Holdings& held, const void* pointer);
std::vector<Block> ListBlocks(Holdings& held, bool live_only);  // By address.

void FillHeapStats(Holdings& held, CuAllocatorStats* stats);
// No block may be claimed by a call in progress. Throws Error.
void CheckHeap(Holdings& held);

}  // namespace cucache::detail
