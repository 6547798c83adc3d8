// A mapped pool's chunks, its views of them, and the stitched blocks that lie
// in those: policy/stitching.h says what they are. The arena alone records
// which bytes are free, so a stitched block is a list of claimed pieces of it.
#pragma once

#include <list>
#include <vector>

#include "policy/sharing.h"
#include "policy/stitching.h"
#include "pool/request.h"
#include "pool/usable_memory.h"

namespace cucache::detail {

struct View {
  Range addresses;          // A reservation of its own.
  std::vector<Range> runs;  // The arena's memory behind them, in order.
  // Who has used these addresses. It may be unmapped only after them.
  Prerequisites after{};
  Graphs graphs{};
  std::size_t live = 0;
  std::uint64_t last_used = 0;  // In the pool's count of calls.
  bool retired = false;         // It serves no new block.
};

// In the pointer table, but not in the arena.
struct StitchedBlock : Block {
  View* view = nullptr;
  std::vector<Block*> pieces;
  std::list<StitchedBlock>::iterator self;
};

class Views {
 public:
  Chunks& chunks() { return chunks_; }
  const Chunks& chunks() const { return chunks_; }

  // Whether too many have been made of late.
  bool AreDear(std::uint64_t now) const { return made_.High(now); }
  // Works out how little must be mapped for a request: beside the free memory
  // at a hole, or in addition to a view. `now` is the pool's count of calls.
  void Assess(const Accounts& accounts, const UsableMemory& usable,
              std::size_t alignment, Stitching stitching, std::uint64_t now,
              Shortage* shortage);
  ViewPlan Plan(const UsableMemory& usable, std::size_t size,
                std::size_t alignment, Stitching stitching);
  // Takes over the one view in `fresh`. Those that have long been unused are
  // retired, and so is the least recently used if there are still too many.
  void Add(std::list<View>* fresh, std::uint64_t now);

  // A claimed block in the oldest view that has room for it, or null.
  Block* Claim(Arena& arena, const UsableMemory& usable, std::size_t size,
               std::size_t alignment, Stitching stitching, std::uint64_t now);
  // Notes who has used a stitched block that is about to be freed.
  static void AddUsers(const StitchedBlock& block, Timeline* freer,
                       const Destination& destination);
  // Ends one whose pieces have been put away.
  void Dissolve(StitchedBlock* block);

  // Retires the views that have any of this memory.
  void Retire(Range memory);
  // Moves out the retired views that no live block and no graph is using.
  void TakeSpent(std::list<View>* spent);

  const View* At(Address address) const;
  const std::list<StitchedBlock>& blocks() const { return blocks_; }

 private:
  void ChooseHole(const UsableMemory& usable, std::size_t alignment,
                  Shortage* shortage) const;
  // Fills firsts_ and free_, for a request of `size`.
  void ListFree(const UsableMemory& usable, std::size_t size,
                Stitching stitching);
  Block* FirstSpanAt(Address address) const;

  Chunks chunks_;
  std::vector<Block*> firsts_;  // The first span of each free range.
  std::vector<Range> free_;

  std::list<View> views_;  // Oldest first.
  std::list<StitchedBlock> blocks_;
  std::list<StitchedBlock> spares_;  // Whose vectors have room already.
  Rate made_{tuning::kViewInterval, tuning::kViewBurst, tuning::kViewMemory};
};

}  // namespace cucache::detail
