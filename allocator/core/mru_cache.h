// Freed blocks, kept whole for the next request of their size.
#pragma once

#include "core/bins.h"
#include "core/block.h"

namespace cucache::detail {

class MruCache : public Bins<1, true> {
 public:
  void Put(Block* block, std::uint64_t now) {
    block->state = Block::kCached;
    block->freed_at = now;
    Push(block);
  }

  // The hit: the bin's most recently freed block, if it is exactly right.
  Block* FindNewest(std::size_t size, std::size_t alignment) const {
    Block* block = Newest(BinOf(size));
    return block != nullptr && block->size == size &&
                   block->Padding(alignment) == 0
               ? block
               : nullptr;
  }

  // The smallest of from `size` to `most` bytes, in the first bin that has one.
  // It looks at up to `depth` blocks of a bin.
  Block* FindNear(std::size_t size, std::size_t most, std::size_t alignment,
                  int depth) const {
    const unsigned last = BinOf(most);
    Block* best = nullptr;
    for (unsigned bin = BinOf(size); !best && (bin = NextBin(bin)) <= last;
         ++bin) {
      Block* block = Newest(bin);
      for (int left = depth; block != nullptr && left > 0; --left) {
        if (block->size >= size && block->size <= most &&
            block->Padding(alignment) == 0 &&
            (best == nullptr || block->size < best->size)) {
          if (block->size == size) return block;
          best = block;
        }
        block = Older(bin, block);
      }
    }
    return best;
  }
};

}  // namespace cucache::detail
