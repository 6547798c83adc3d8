// Fills and guard bytes. No work may be using a block that is passed here.
#pragma once

#include <optional>

#include "cucache/options.h"
#include "pool/pool.h"

namespace cucache::detail {

inline bool TouchesBlocks(const CuAllocatorOptions& options) {
  return options.fill_on_allocate >= 0 || options.fill_on_free >= 0 ||
         options.guard_bytes > 0;
}

// Both wait for what they queue, and do nothing while a graph may be captured.

// Fills a new block of `bytes`, and writes its guard. Returns whether it did.
// Throws DriverError.
bool Dress(Driver& driver, const Pool& pool, const CuAllocatorOptions& options,
           void* block, std::size_t bytes);

// Checks the guard of a dressed block, and fills it. Returns how far past the
// end of the block the first damaged byte is, if there is one.
std::optional<std::size_t> Undress(Driver& driver, const Pool& pool,
                                   const CuAllocatorOptions& options,
                                   void* block, std::size_t bytes);

}  // namespace cucache::detail
