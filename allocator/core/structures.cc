// The parts of Bins, FreeSpans and PointerTable that no hot path runs.
#include <algorithm>
#include <new>
#include <string>

#include "core/bins.h"
#include "core/free_spans.h"
#include "core/pointer_table.h"
#include "cucache/error.h"

namespace cucache::detail {

void Require(bool holds, const char* invariant) {
  if (!holds) throw Error(std::string("self-check failed: ") + invariant);
}

template <unsigned kShelves, bool kLazy>
std::size_t Bins<kShelves, kLazy>::Largest() const {
  std::array<unsigned, kShelves> tops{};
  ForEachBin([&](unsigned bin) { tops[bin / kBins] = bin; });
  std::size_t largest = 0;
  for (const unsigned top : tops) {
    for (Block* block = Newest(top); block; block = Older(top, block)) {
      largest = std::max(largest, block->size);
      if (block->size < 8192) break;  // Such a bin has one size.
    }
  }
  return largest;
}

template <unsigned kShelves, bool kLazy>
void Bins<kShelves, kLazy>::Clear() {
  for (Link& head : heads_) head = {&head, &head};
  marks_ = {};
  marked_ = {};
  words_ = 0;
  bytes_ = 0;
}

template <unsigned kShelves, bool kLazy>
std::size_t Bins<kShelves, kLazy>::SelfCheck(Block::State state) const {
  std::size_t bytes = 0;
  std::size_t count = 0;
  for (unsigned bin = 0; bin < kEnd; ++bin) {
    Require((NextBin(bin) == bin) == (Newest(bin) != nullptr),
            "the bitmap leads to the bins that have blocks");
    for (Block* block = Newest(bin); block; block = Older(bin, block)) {
      Require(block->next->prev == block && block->prev->next == block,
              "a bin's links agree");
      Require(block->bin == bin && BinOf(block->size) == bin % kBins,
              "a block is in its size's bin");
      Require(block->state == state, "a listed block has its list's state");
      bytes += block->size;
      ++count;
    }
  }
  Require(bytes == bytes_, "the bins' bytes add up");
  return count;
}

template class Bins<1, true>;
template class Bins<3, false>;

std::vector<Block*> FreeSpans::List(std::size_t least) const {
  std::vector<Block*> spans;
  for (const Zone zone : {kSmallZone, kLargeZone}) {
    ForEachOf(zone, least, [&](Block* span) { spans.push_back(span); });
  }
  return spans;
}

std::size_t FreeSpans::CountUpTo(std::size_t most) const {
  std::size_t count = 0;
  bins_.ForEachBin([&](unsigned bin) {
    for (Block* span = bins_.Newest(bin); span != nullptr && count < most;
         span = bins_.Older(bin, span)) {
      ++count;
    }
  });
  return count;
}

bool FreeSpans::HasFewerThan(const FreeSpans& other) const {
  for (std::size_t most = 16;; most *= 4) {
    const std::size_t ours = CountUpTo(most);
    const std::size_t theirs = other.CountUpTo(std::min(most, ours + 1));
    if (ours < most || theirs < most) return ours < theirs;
  }
}

std::size_t FreeSpans::SelfCheck() const {
  std::size_t stamped = 0;
  ForEach([&](const Block* span) {
    Require(span->list == this, "a span knows its list");
    stamped += span->stamp != 0;
  });
  ForEachRecent([&](const Block* span) { stamped -= span->stamp != 0; });
  Require(stamped == 0, "only recent spans have stamps");
  return bins_.SelfCheck(Block::kFree);
}

void PointerTable::Clear() {
  slots_ = std::vector<Block*>(4096);
  mask_ = slots_.size() - 1;
  room_ = std::ssize(slots_) / 2;
}

void PointerTable::Grow() noexcept {
  std::vector<Block*> old;
  try {
    old.resize(2 * slots_.size());
  } catch (const std::bad_alloc&) {
    return;  // Longer chains are slower, but still right.
  }
  room_ += std::ssize(slots_) / 2;
  slots_.swap(old);
  mask_ = slots_.size() - 1;
  for (Block* block : old) {
    while (block != nullptr) {
      Block* next = block->chain;
      Chain(block);
      block = next;
    }
  }
}

void PointerTable::SelfCheck() const {
  std::size_t count = 0;
  for (Block* block : slots_) {
    for (; block != nullptr; block = block->chain, ++count) {
      Require(Find(block->address) == block, "the table finds each block");
      Require(block->state < Block::kFree, "the table has no span");
    }
  }
  Require(count == this->count(), "the table's count is right");
}

}  // namespace cucache::detail
