// Call stacks for programs in another language, such as Python.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "cucache/export.h"

namespace cucache {

// Gives the calling thread's innermost frames, at most `depth` and innermost
// first, as "src/model.py:12 forward". If it gives none, the native stack is
// recorded. It is called at each allocation while the option `stacks` is on,
// with no lock of cucache's held.
using StackReader = std::vector<std::string> (*)(std::size_t depth);

// For every allocator of the process; null goes back to native stacks.
CUCACHE_API void SetStackReader(StackReader reader);

}  // namespace cucache
