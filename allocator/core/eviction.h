// Kaldi's eviction rule: the block whose size x age is greatest goes first. As
// in Kaldi only the oldest block of each list competes; the sizes in a list
// differ by under a sixteenth.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/mru_cache.h"

namespace cucache::detail {

// Size x age, where age is counted in frees up to `now`.
inline double EvictionScore(const Block& block, std::uint64_t now) {
  return static_cast<double>(static_cast<std::int64_t>(block.size)) *
         static_cast<double>(
             static_cast<std::int64_t>(now - block.freed_at + 1));
}

// Removes each block whose score is at least `bar`, and passes it to `evict`.
// Returns the best score that is left, or 0 if the cache is empty.
//
// Passing that back as the bar evicts in exact order. Passing a fraction of it
// evicts the same blocks several at a time, with no sorting.
template <typename Evict>
double EvictFrom(MruCache& cache, std::uint64_t now, double bar, Evict evict) {
  double best = 0;
  cache.ForEachBin([&](unsigned bin) {
    while (Block* oldest = cache.Oldest(bin)) {
      const double score = EvictionScore(*oldest, now);
      if (score < bar) {
        best = std::max(best, score);
        return;
      }
      cache.Remove(oldest);
      evict(oldest);
    }
  });
  return best;
}

}  // namespace cucache::detail
