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

std::size_t Bins::Largest() const {
  if (empty()) return 0;
  const unsigned top = TopBin();
  std::size_t largest = 0;
  for (Block* block = Newest(top); block; block = Older(top, block)) {
    largest = std::max(largest, block->size);
    if (top < 2U << kBinBits) break;  // Such a bin has one size.
  }
  return largest;
}

void Bins::Clear() {
  for (Link& head : heads_) head = {&head, &head};
  marks_ = {};
  marked_ = {};
  words_ = 0;
  bytes_ = 0;
}

std::size_t Bins::SelfCheck(Block::State state, std::uint64_t owner) const {
  std::size_t bytes = 0;
  std::size_t count = 0;
  for (unsigned bin = 0; bin < kBins; ++bin) {
    for (Block* block = Newest(bin); block; block = Older(bin, block)) {
      Require(block->next->prev == block && block->prev->next == block,
              "a bin's links agree");
      Require(block->bin == bin && BinOf(block->size) == bin,
              "a block is in its size's bin");
      Require(NextBin(bin) == bin, "a bin with a block is marked");
      Require(block->state == state && block->owner == owner,
              "a listed block has its list's state and owner");
      bytes += block->size;
      ++count;
    }
  }
  Require(bytes == bytes_, "the bins' bytes add up");
  return count;
}

std::size_t FreeSpans::bytes() const {
  std::size_t bytes = 0;
  for (const Bins& shelf : shelves_) bytes += shelf.bytes();
  return bytes;
}

std::size_t FreeSpans::Largest() const {
  std::size_t largest = 0;
  for (const Bins& shelf : shelves_)
    largest = std::max(largest, shelf.Largest());
  return largest;
}

std::vector<Block*> FreeSpans::List(std::size_t size) const {
  std::vector<Block*> spans;
  for (const Bins& shelf : shelves_) {
    const auto earlier = std::ssize(spans);
    shelf.ForEach(size, [&](Block* span) { spans.push_back(span); });
    std::inplace_merge(spans.begin(), spans.begin() + earlier, spans.end(),
                       [](Block* a, Block* b) { return a->bin < b->bin; });
  }
  return spans;
}

void FreeSpans::Clear() {
  for (Bins& shelf : shelves_) shelf.Clear();
}

std::size_t FreeSpans::SelfCheck() const {
  std::size_t count = 0;
  for (const Bins& shelf : shelves_) {
    count += shelf.SelfCheck(Block::kFree, owner);
    shelf.ForEach(0, [&](const Block* span) {
      Require(&shelves_.at(span->shelf) == &shelf, "a span knows its shelf");
    });
  }
  return count;
}

void PointerTable::Clear() {
  slots_ = std::vector<Block*>(4096);
  mask_ = slots_.size() - 1;
  count_ = 0;
}

void PointerTable::Grow() noexcept {
  std::vector<Block*> old;
  try {
    old.resize(2 * slots_.size());
  } catch (const std::bad_alloc&) {
    return;  // Longer chains are slower, but still right.
  }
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
      Require(block->live() || block->state == Block::kCached,
              "the table has only live and cached blocks");
    }
  }
  Require(count == count_, "the table's count is right");
}

}  // namespace cucache::detail
