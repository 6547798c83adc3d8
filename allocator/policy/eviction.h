// Eviction: which cached blocks return to the arena, and when.
//
// The rule is Kaldi's: the block whose size x age is greatest goes first. As in
// Kaldi only the oldest block of each list competes; the sizes in a list differ
// by under a sixteenth. One rule comes before it: a bulky block goes whatever
// its age.
//
// These functions choose blocks, take them out of their
// cache and pass them to `evict`, which does the rest.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/mru_cache.h"
#include "policy/policy.h"
#include "policy/tuning.h"

namespace cucache::detail {

// What one stream's cache may keep at a miss. It is not bounded in Free, so
// that Free takes constant time and a hot block hits however large it is.
inline std::size_t CacheBudget(const Policy& policy, const Accounts& accounts) {
  return accounts.peak / (policy.stitches ? MappedTuning(accounts).cache_share
                                          : tuning::kCacheShare);
}

// What is left of `cached` bytes by a round that must evict `bytes`.
inline std::size_t KeptByRound(const Policy& policy, std::size_t peak,
                               std::size_t cached, std::size_t bytes) {
  return Minus(cached, std::max(bytes, Scale(peak, policy.delete_factor)));
}

// Size x age, where age is counted in frees up to `now`.
inline double EvictionScore(const Block& block, std::uint64_t now) {
  return static_cast<double>(static_cast<std::int64_t>(block.size)) *
         static_cast<double>(
             static_cast<std::int64_t>(now - block.freed_at + 1));
}

// Evicts each block whose score is at least `bar`. Returns the best score that
// is left, or 0 if the cache is empty.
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

// Evicts the largest blocks while they are bulky and the cache is over
// `budget`. Returns whether that was enough, as it mostly is. That spares a
// pass over all bins, and a tenth of all instructions. It fails a large block
// that is wanted again after one miss, which is then cut anew.
template <typename Evict>
bool EvictBulky(MruCache& cache, std::size_t budget, Evict evict) {
  const unsigned bulky = BinFrom(budget / tuning::kBulkyShare);
  for (unsigned bin = 0; (bin = cache.TopBin()) >= bulky;) {
    Block* block = cache.Oldest(bin);
    cache.Remove(block);
    evict(block);
    if (cache.bytes() <= budget) return true;
  }
  return false;
}

// A round by size x age, which leaves the cache well under `budget`. It returns
// the bar at which it stopped; passed back as `last_bar`, that saves a pass.
template <typename Evict>
double EvictRound(const Policy& policy, std::size_t peak, std::size_t budget,
                  MruCache& cache, std::uint64_t now, double last_bar,
                  Evict evict) {
  const std::size_t target = budget / tuning::kKeptShare;
  const std::size_t keep =
      KeptByRound(policy, peak, cache.bytes(), Minus(cache.bytes(), target));
  for (double bar = 2 * last_bar; cache.bytes() > keep;) {
    last_bar = bar;
    bar = EvictFrom(cache, now, bar, evict) / tuning::kBarFall;
  }
  return last_bar;
}

}  // namespace cucache::detail
