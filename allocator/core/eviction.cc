#include "core/eviction.h"

#include <algorithm>

namespace cucache::detail {

double EvictionRound::Score(const Block* block) const {
  const auto age = static_cast<std::int64_t>(now_ - block->freed_at + 1);
  return static_cast<double>(static_cast<std::int64_t>(block->size)) *
         static_cast<double>(age);
}

void EvictionRound::Add(MruCache& cache) {
  for (unsigned bin = cache.NextBin(0); bin != kBins;
       bin = cache.NextBin(bin + 1)) {
    Block* oldest = cache.Oldest(bin);
    candidates_.push_back({Score(oldest), oldest, &cache});
  }
  ordered_ = false;
}

Block* EvictionRound::Next() {
  if (candidates_.empty()) return nullptr;
  const auto lower = [](const Candidate& a, const Candidate& b) {
    return a.score < b.score;
  };
  if (!ordered_) std::make_heap(candidates_.begin(), candidates_.end(), lower);
  ordered_ = true;

  std::pop_heap(candidates_.begin(), candidates_.end(), lower);
  Candidate& slot = candidates_.back();
  Block* victim = slot.block;
  slot.cache->Remove(victim);
  if (Block* successor = slot.cache->Oldest(victim->bin)) {
    slot.block = successor;
    slot.score = Score(successor);
    std::push_heap(candidates_.begin(), candidates_.end(), lower);
  } else {
    candidates_.pop_back();
  }
  return victim;
}

}  // namespace cucache::detail
