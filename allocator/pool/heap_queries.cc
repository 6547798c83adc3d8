// What a heap can tell about itself.
#include <algorithm>
#include <unordered_set>

#include "order/this_thread.h"
#include "pool/heap.h"

namespace cucache::detail {
namespace {

std::vector<const Lane*> EveryLane(const Lanes& lanes,
                                   const GraphPools& graphs) {
  std::vector<const Lane*> all = graphs.lanes();
  all.push_back(&lanes.idle());
  for (const auto& lane : lanes.of_streams()) all.push_back(lane.get());
  return all;
}

std::size_t BytesOf(const std::list<Pending>& pending) {
  std::size_t bytes = 0;
  for (const Pending& entry : pending) bytes += entry.block->size;
  return bytes;
}

}  // namespace

Unused Heap::Survey(std::size_t size, bool gate_shut, bool scoped) const {
  const auto reachable = [&](const Timeline* timeline, std::uint64_t stamp) {
    return !gate_shut || timeline == nullptr || timeline->Finished(stamp) ||
           timeline->Marked(stamp);
  };
  std::vector<const Block*> unused;
  const Locked lock(lock_);
  for (const Pending& entry : pending_) {
    if (std::all_of(entry.after.begin(), entry.after.end(),
                    [&](const Dependency& work) {
                      return reachable(work.timeline.get(), work.stamp);
                    })) {
      unused.push_back(entry.block);
    }
  }
  for (const Lane* lane : EveryLane(lanes_, graphs_)) {
    if (RoleOf(lane->key()) == Role::kGraph && !scoped) continue;
    const bool own = lane->key() == this_thread.key && !scoped;
    const auto add = [&](const Block* block) {
      const std::uint64_t stamp =
          block->state == Block::kFree ? block->stamp : lane->now();
      if (own || reachable(lane->timeline.get(), stamp)) {
        unused.push_back(block);
      }
    };
    lane->spans.ForEach(add);
    lane->cache.ForEachBin(
        [&](unsigned bin) { lane->cache.ForEachIn(bin, add); });
  }
  std::sort(unused.begin(), unused.end(), [](const Block* a, const Block* b) {
    return a->address < b->address;
  });

  Unused found;
  for (std::size_t i = 0; i < unused.size(); ++i) {
    const Block* first = unused[i];
    while (i + 1 < unused.size() && unused[i]->right == unused[i + 1]) ++i;
    const Range run{first->address, unused[i]->end() - first->address};
    const bool whole = first->left == nullptr && unused[i]->right == nullptr;
    found.fits |=
        policy_.reuses && run.size >= size &&
        (policy_.splits ||
         (whole && run.size <= LargestFor(inventory_.accounts(), size)));
    // A view makes whole chunks as good as released.
    if (gate_shut && (whole || !policy_.stitches)) continue;
    found.releasable +=
        whole ? DriverFootprint(run.size) : chunks_.Within(run).size;
  }
  return found;
}

void* Heap::RegionOf(const void* pointer) const {
  const Locked lock(lock_);
  const Arena::Region* region = inventory_.arena().RegionAt(AddressOf(pointer));
  if (region != nullptr) return PointerTo(region->first->address);
  const View* view = views_.At(AddressOf(pointer));
  return view != nullptr ? PointerTo(view->addresses.reservation) : nullptr;
}

std::optional<Block> Heap::BlockAround(const void* pointer) const {
  const Locked lock(lock_);
  const Arena::Region* region = inventory_.arena().RegionAt(AddressOf(pointer));
  if (region == nullptr) {
    if (views_.At(AddressOf(pointer)) == nullptr) return std::nullopt;
    for (const Block& block : views_.blocks()) {
      if (AddressOf(pointer) - block.address < block.size) return block;
    }
    Block unused{};
    unused.state = Block::kFree;
    return unused;
  }
  const Block* block = region->first;
  while (block->end() <= AddressOf(pointer)) block = block->right;
  return *block;
}

std::vector<Block> Heap::Blocks(bool live_only) const {
  std::vector<Block> blocks;
  std::unordered_set<const Block*> pieces;
  {
    const Locked lock(lock_);
    for (const StitchedBlock& stitched : views_.blocks()) {
      blocks.push_back(stitched);
      pieces.insert(stitched.pieces.begin(), stitched.pieces.end());
    }
    inventory_.arena().ForEachBlock([&](const Block& block) {
      if (block.live() || (!live_only && block.state != Block::kHole &&
                           !pieces.contains(&block))) {
        blocks.push_back(block);
      }
    });
  }
  if (!pieces.empty()) {
    std::sort(blocks.begin(), blocks.end(), [](const Block& a, const Block& b) {
      return a.address < b.address;
    });
  }
  return blocks;
}

bool Heap::empty() const {
  const Locked lock(lock_);
  return inventory_.arena().regions().empty();
}

void Heap::FillStats(CuAllocatorStats* stats) const {
  const Locked lock(lock_);
  inventory_.FillStats(stats);
  stats->graph_bytes = graphs_.parked_bytes();
  for (const Lane* lane : EveryLane(lanes_, graphs_)) {
    if (RoleOf(lane->key()) == Role::kGraph) {
      stats->graph_bytes += lane->bytes();
      continue;
    }
    if (lane->key() == kDeviceKey) {
      stats->pending_bytes += lane->bytes();
      continue;
    }
    stats->free_bytes += lane->spans.bytes();
    stats->largest_free_bytes =
        std::max({stats->largest_free_bytes, lane->cache.Largest(),
                  lane->spans.Largest()});
  }
  stats->pending_bytes += BytesOf(pending_);
  stats->streams = lanes_.of_streams().size();
  stats->bookkeeping_bytes += sizeof(*this) + lanes_.host_bytes();
}

void Heap::SelfCheck() const {
  const Locked lock(lock_);
  std::size_t listed = 0;
  std::size_t cached = 0;
  for (const Lane* lane : EveryLane(lanes_, graphs_)) {
    listed += lane->cache.SelfCheck(Block::kCached, lane->key()) +
              lane->spans.SelfCheck();
    cached += lane->cache.bytes();
  }
  std::size_t claimed = BytesOf(pending_) + graphs_.parked_bytes();
  for (const Block& stitched : views_.blocks()) claimed += stitched.size;
  inventory_.SelfCheck(listed, cached, claimed,
                       {views_.blocks().begin(), views_.blocks().end()});
  Require(!over_limit() || inventory_.accounts().held <= held_at_limit_,
          "the limit is not passed");
  for (const auto& [block, users] : users_) {
    Require(block->state == Block::kWatched, "only live blocks have users");
  }
}

}  // namespace cucache::detail
