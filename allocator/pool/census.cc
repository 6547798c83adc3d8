#include "pool/census.h"

#include <algorithm>
#include <unordered_set>

#include "order/this_thread.h"

namespace cucache::detail {
namespace {

std::vector<const Lane*> EveryLane(Holdings& held) {
  std::vector<const Lane*> all = held.graphs.lanes();
  held.lanes.ForEach([&](const Lane& lane) { all.push_back(&lane); });
  return all;
}

bool IsGraphs(const Lane& lane) { return RoleOf(lane.key) == Role::kGraph; }

std::size_t PendingBytes(const Holdings& held) {
  std::size_t bytes = held.held_back.bytes();
  for (const Pending& entry : held.pending) bytes += entry.block->size;
  return bytes;
}

// By address. Of the lane that has the most, it leaves out the spans that are
// too small to matter and that adjoin nothing else: there may be millions.
std::vector<const Block*> ListUnused(Holdings& held, bool gate_shut,
                                     bool scoped) {
  const auto reachable = [&](const Timeline* timeline, std::uint64_t stamp) {
    return !gate_shut || timeline == nullptr || timeline->Finished(stamp) ||
           timeline->Marked(stamp);
  };
  std::vector<const Block*> unused;
  for (const Pending& entry : held.pending) {
    if (std::all_of(entry.after.begin(), entry.after.end(),
                    [&](const Prerequisite& work) {
                      return reachable(work.timeline.get(), work.stamp);
                    })) {
      unused.push_back(entry.block);
    }
  }
  held.held_back.ForEach([&](const Block* block) {
    if (reachable(held.timelines.whole.get(), block->stamp)) {
      unused.push_back(block);
    }
  });
  const auto adder = [&](const Lane& lane) {
    const bool own = lane.key == this_thread.key && !scoped;
    return [&, own](const Block* block) {
      const std::uint64_t stamp =
          block->state == Block::kFree ? block->stamp : lane.now();
      if (own || reachable(lane.timeline.get(), stamp)) unused.push_back(block);
    };
  };

  std::vector<const Lane*> lanes = EveryLane(held);
  if (!scoped) std::erase_if(lanes, [](auto* lane) { return IsGraphs(*lane); });
  const Lane* most = *std::max_element(
      lanes.begin(), lanes.end(),
      [](auto* a, auto* b) { return a->spans->HasFewerThan(*b->spans); });
  for (const Lane* lane : lanes) {
    if (lane != most) lane->spans->ForEach(adder(*lane));
    lane->cache.ForEachBin(
        [&](unsigned bin) { lane->cache.ForEachIn(bin, adder(*lane)); });
  }
  const auto add = adder(*most);
  for (std::size_t i = unused.size(); i-- > 0;) {
    for (const Block* side : {unused[i]->left, unused[i]->right}) {
      if (most->spans->Has(side)) add(side);
    }
  }
  for (const Zone zone : {kSmallZone, kLargeZone}) {
    most->spans->ForEachOfLargest(zone, tuning::kJoinCandidates, add);
    most->spans->ForEachOf(
        zone, std::min(tuning::kPage, held.arena().smallest_region()), add);
  }
  std::sort(unused.begin(), unused.end(), [](const Block* a, const Block* b) {
    return a->address < b->address;
  });
  unused.erase(std::unique(unused.begin(), unused.end()), unused.end());
  return unused;
}

}  // namespace

Unused Survey(Holdings& held, std::size_t size, bool gate_shut, bool scoped) {
  const std::vector<const Block*> unused = ListUnused(held, gate_shut, scoped);
  Unused found;
  for (std::size_t i = 0; i < unused.size(); ++i) {
    const Block* first = unused[i];
    while (i + 1 < unused.size() && unused[i]->right == unused[i + 1]) ++i;
    const Range run{first->address, unused[i]->end() - first->address};
    const bool whole = first->left == nullptr && unused[i]->right == nullptr;
    found.largest = std::max(found.largest, run.size);
    if (whole && run.size >= size && run.size - 1 < found.closest - 1) {
      found.closest = run.size;
    }
    // A view makes whole chunks as good as released.
    if (gate_shut && (whole || !held.inventory.policy().stitches)) continue;
    found.releasable += whole ? DriverFootprint(run.size)
                              : held.views.chunks().Within(run).size;
  }
  return found;
}

void* RegionOf(Holdings& held, const void* pointer) {
  const Arena::Region* region = held.arena().RegionAt(AddressOf(pointer));
  if (region != nullptr) return PointerTo(region->first->address);
  const View* view = held.views.At(AddressOf(pointer));
  return view != nullptr ? PointerTo(view->addresses.address) : nullptr;
}

std::optional<Block> BlockAround(Holdings& held, const void* pointer) {
  const Address address = AddressOf(pointer);
  if (const Arena::Region* region = held.arena().RegionAt(address)) {
    const Block* block = region->first;
    while (block->end() <= address) block = block->right;
    return *block;
  }
  if (held.views.At(address) == nullptr) return std::nullopt;
  for (const Block& block : held.views.blocks()) {
    if (address - block.address < block.size) return block;
  }
  Block unused{};
  unused.state = Block::kFree;
  return unused;
}

std::vector<Block> ListBlocks(Holdings& held, bool live_only) {
  std::vector<Block> blocks;
  std::unordered_set<const Block*> pieces;
  for (const StitchedBlock& stitched : held.views.blocks()) {
    blocks.push_back(stitched);
    pieces.insert(stitched.pieces.begin(), stitched.pieces.end());
  }
  const std::vector<const Lane*> graphs = held.graphs.lanes();
  held.arena().ForEachBlock([&](const Block& block) {
    if (!block.live() &&
        (live_only || block.state == Block::kHole || pieces.contains(&block))) {
      return;
    }
    Block& copy = blocks.emplace_back(block);
    if (std::any_of(graphs.begin(), graphs.end(),
                    [&](auto* lane) { return lane->spans->Has(&block); })) {
      copy.state = Block::kClaimed;
    }
  });
  if (!pieces.empty()) {
    std::sort(blocks.begin(), blocks.end(), [](const Block& a, const Block& b) {
      return a.address < b.address;
    });
  }
  return blocks;
}

void FillHeapStats(Holdings& held, CuAllocatorStats* stats) {
  held.inventory.FillStats(stats);
  stats->graph_bytes = held.graphs.parked_bytes();
  for (const Lane* lane : EveryLane(held)) {
    if (IsGraphs(*lane)) {
      stats->graph_bytes += lane->bytes();
      continue;
    }
    stats->free_bytes += lane->spans->bytes();
    stats->largest_free_bytes =
        std::max({stats->largest_free_bytes, lane->cache.Largest(),
                  lane->spans->Largest()});
  }
  stats->pending_bytes = PendingBytes(held);
  stats->streams = held.lanes.of_streams().size();
  stats->bookkeeping_bytes +=
      sizeof(held) + sizeof(FreeSpans) + held.lanes.host_bytes();
}

void CheckHeap(Holdings& held) {
  Inventory::Listed listed;
  for (const Lane* lane : EveryLane(held)) {
    listed.blocks +=
        lane->cache.SelfCheck(Block::kCached) + lane->spans->SelfCheck();
    listed.cached_bytes += lane->cache.bytes();
    lane->cache.ForEachBin([&](unsigned bin) {
      lane->cache.ForEachIn(bin, [&](const Block* block) {
        Require(block->owner == lane->key, "a cached block is its lane's");
      });
    });
    lane->spans->ForEach([&](const Block* span) {
      Require(lane->timeline != nullptr
                  ? lane->earliest <= span->stamp && span->stamp <= lane->latest
                  : span->stamp == 0,
              "a lane knows the bounds of its stamps");
    });
  }
  listed.waiting_bytes = PendingBytes(held) + held.graphs.parked_bytes();
  for (const Block& stitched : held.views.blocks()) {
    listed.waiting_bytes += listed.stitched.emplace_back(stitched).size;
  }
  held.inventory.SelfCheck(listed);
  for (const auto& [block, users] : held.users) {
    Require(block->state == Block::kWatched, "only live blocks have users");
  }
}

}  // namespace cucache::detail
