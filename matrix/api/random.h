#pragma once

#include <cstdint>

namespace cucache::detail {

// The key of one fill with random numbers: the next after SetRandomSeed.
std::uint64_t NextRandomKey();

}  // namespace cucache::detail
