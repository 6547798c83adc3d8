// Kaldi's eviction rule: the block whose size x age is greatest goes first.
#pragma once

#include <vector>

#include "core/mru_cache.h"

namespace cucache::detail {

// One round of eviction, over one cache or several. As in Kaldi only the oldest
// block of each list competes; the sizes in a list differ by under 1/16.
class EvictionRound {
 public:
  // Ages are counted in frees, up to `now`.
  void Start(std::uint64_t now) {
    now_ = now;
    candidates_.clear();
  }
  void Add(MruCache& cache);

  // Removes the next victim from its cache; null when all are empty.
  Block* Next();

 private:
  struct Candidate {
    double score;
    Block* block;
    MruCache* cache;
  };

  double Score(const Block* block) const;

  std::uint64_t now_ = 0;
  bool ordered_ = false;
  std::vector<Candidate> candidates_;  // Kept, so a round allocates nothing.
};

}  // namespace cucache::detail
