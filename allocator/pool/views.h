// A pool's views, and the stitched blocks that lie in them: policy/stitching.h
// says what those are. The arena alone records which bytes are free, so a
// stitched block is a list of claimed pieces of it. Its heap's lock guards
// this.
#pragma once

#include <list>
#include <vector>

#include "policy/stitching.h"
#include "pool/request.h"
#include "pool/usable_memory.h"

namespace cucache::detail {

struct View {
  ViewAddresses addresses;
  std::vector<Range> runs;  // The arena's memory behind them, in order.
  // Who has used these addresses. It may be unmapped only after them.
  Dependencies after{};
  Graphs graphs{};
  std::size_t live = 0;
  std::uint64_t last_used = 0;
  bool retired = false;  // It serves no new block.
};

// In the pointer table, but not in the arena.
struct StitchedBlock : Block {
  View* view = nullptr;
  std::vector<Block*> pieces;
  std::list<StitchedBlock>::iterator self;
};

class Views {
 public:
  // The least recently used goes, if there are then too many.
  void Add(const ViewAddresses& addresses, std::vector<Range> runs);

  // A claimed block in the oldest view that has room for it, or null.
  Block* Claim(Arena& arena, const UsableMemory& usable, std::size_t size,
               std::size_t alignment);
  ViewPlan Plan(const Chunks& chunks, const UsableMemory& usable,
                std::size_t size, std::size_t alignment);
  // Ends a stitched block whose pieces have gone to `destination`.
  void Dissolve(StitchedBlock* block, const Destination& destination);

  // Retires the views that have any of this memory.
  void Retire(Range memory);
  // Takes out the retired views that no live block and no graph is using.
  std::list<View> TakeSpent();

  const View* At(Address address) const;
  const std::list<StitchedBlock>& blocks() const { return blocks_; }

 private:
  // Fills firsts_ and free_.
  void ListFree(const UsableMemory& usable);
  Block* FirstSpanAt(Address address) const;

  std::vector<Block*> firsts_;  // The first span of each free range.
  std::vector<Range> free_;

  std::list<View> views_;  // Oldest first.
  std::list<StitchedBlock> blocks_;
  std::list<StitchedBlock> spares_;  // Whose vectors have room already.
  std::uint64_t clock_ = 0;
};

}  // namespace cucache::detail
