#pragma once

#include <cstddef>
#include <utility>

namespace bench {

// The smallest capacity that `fits`, to 0.5%, or 0 if 16 times `live` will not
// do. Success need not be monotonic in the capacity, so the result is one that
// was seen to fit, with one that did not just below it.
template <typename Fits>
std::size_t SmallestDevice(std::size_t live, Fits fits) {
  std::size_t low = live - 1;
  std::size_t high = live + live / 8 + 1;
  while (!fits(high)) {
    if (high > 16 * live) return 0;
    low = std::exchange(high, high + (high - live));
  }
  while (high - low > low / 200 + 1) {
    const std::size_t middle = low + (high - low) / 2;
    (fits(middle) ? high : low) = middle;
  }
  return high;
}

}  // namespace bench
