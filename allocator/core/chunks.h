// Where physical memory lies in reserved addresses. A chunk is what the driver
// creates and releases as one; a hole is a range with nothing behind it.
#pragma once

#include <map>

#include "core/arena.h"

namespace cucache::detail {

class Chunks {
 public:
  // `hole` is a new region's only block.
  void AddHole(Block* hole);
  // Divides the start of a hole into chunks of `chunk_size`, of which the last
  // may be shorter, and returns them as one claimed block. If it throws,
  // nothing has changed.
  Block* Fill(Arena& arena, Range range, std::size_t chunk_size);
  // Turns a claimed block, which is made of whole chunks, into a hole.
  void Empty(Arena& arena, Block* block);

  // The chunk that has `address`; of size 0 if there is none.
  Range At(Address address) const;
  // The whole chunks within `range`. From the top down, it stops once it has
  // `enough` bytes, and before it has more than `most`.
  Range Within(Range range, std::size_t enough = SIZE_MAX,
               std::size_t most = SIZE_MAX) const;

  const std::map<Address, Block*>& holes() const { return holes_; }

 private:
  std::map<Address, std::size_t> sizes_;
  std::map<Address, Block*> holes_;
};

}  // namespace cucache::detail
