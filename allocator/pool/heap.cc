// Blocks on their way to and from the user.
#include "pool/heap.h"

#include "order/capture_gate.h"

namespace cucache::detail {

void Heap::CloseHits() {
  const Locked lock(lock_);
  lanes_.UnpublishAll();
}

Lane& Heap::LaneOf(const Caller& caller, StreamKey hit_name) {
  Lane& lane = lanes_.Of(caller.key, caller.timeline);
  if (lanes_.of_streams().size() > lane_limit_) exempt_ = kNoOne;
  // A scope shuts the gate before it closes the hits, so none slips between.
  if (hit_name != 0 && lanes_.Named(hit_name) != &lane &&
      !CaptureGate::IsShut() && !over_limit()) {
    lanes_.Publish(hit_name, lane);
  }
  return lane;
}

Lane& Heap::HomeOf(const BlockRequest& request) {
  if (request.graphs != nullptr) {
    return graphs_.BranchOf(request.caller, *request.graphs);
  }
  return request.idle ? LaneOf({}, request.hit_name)
                      : LaneOf(request.caller, request.hit_name);
}

[[gnu::noinline]] Block* Heap::TakeIdle(Lane& lane, std::size_t size,
                                        std::size_t alignment) {
  if (&lane == &lanes_.idle() || lanes_.idle().bytes() == 0) return nullptr;
  Block* block = inventory_.Take(lanes_.idle(), size, alignment);
  if (block != nullptr) block->owner = lane.key();
  return block;
}

void* Heap::LendTo(const BlockRequest& request, Block* block) {
  block->owner = request.caller.key;
  if (request.observer != nullptr) request.observer->Saw(block->address);
  void* pointer = inventory_.Lend(block, request.used, request.tag);
  if (block->zone == kViewZone) block->state = Block::kWatched;
  return pointer;
}

[[gnu::flatten]] void* Heap::TakeByName(StreamKey name, std::size_t size,
                                        std::size_t alignment) {
  const Locked lock(lock_);
  Lane* lane = lanes_.Named(name);
  if (lane == nullptr) return nullptr;
  Block* block = inventory_.TakeNewest(*lane, size, alignment);
  if (block == nullptr && !MustCollect(lane->key())) {
    block = TakeAtHand(*lane, size, alignment);
  }
  return block != nullptr ? inventory_.Lend(block, size, this_thread.tag)
                          : nullptr;
}

void* Heap::Take(const BlockRequest& request) {
  // A graph must weigh its own memory against idle memory, which takes a
  // search.
  if (!policy_.reuses || request.graphs != nullptr) return nullptr;
  const Locked lock(lock_);
  if (over_limit()) return nullptr;
  Block* block = TakeAtHand(HomeOf(request), request.size, request.alignment);
  if (block == nullptr && (block = ClaimStitched(request)) != nullptr) {
    inventory_.Admit(block, request.used);
  }
  return block != nullptr ? LendTo(request, block) : nullptr;
}

Block* Heap::ClaimStitched(const BlockRequest& request) {
  if (!policy_.stitches) return nullptr;
  return views_.Claim(inventory_.arena(), UsableBy(request), request.size,
                      request.alignment);
}

void* Heap::Lend(Block* block, const BlockRequest& request) {
  const Locked lock(lock_);
  return LendTo(request, inventory_.Admit(block, request.used));
}

Block* Heap::FindLive(const void* pointer) const {
  Block* block = inventory_.Find(pointer);
  return block != nullptr && block->live() ? block : nullptr;
}

bool Heap::Inspect(const void* pointer, LiveBlock* found) const {
  const Locked lock(lock_);
  const Block* block = FindLive(pointer);
  if (block == nullptr) return false;
  found->taker = block->owner;
  found->size = block->size;
  found->used = block->used;
  found->tag = block->tag;
  found->stitched = block->zone == kViewZone;
  if (block->state == Block::kLive) return true;
  if (const auto users = users_.find(block); users != users_.end()) {
    found->users = users->second;
  }
  return true;
}

bool Heap::AddUsers(const void* pointer, const BlockUsers& more) {
  const Locked lock(lock_);
  Block* block = FindLive(pointer);
  if (block == nullptr) return false;
  BlockUsers& users = users_[block];
  block->state = Block::kWatched;
  Unite(&users.readers, more.readers);
  Unite(&users.graphs, more.graphs);
  users.capture = std::max(users.capture, more.capture);
  users.checked_bytes = std::max(users.checked_bytes, more.checked_bytes);
  return true;
}

bool Heap::Free(const void* pointer, const Destination& destination) {
  const Locked lock(lock_);
  Block* block = FindLive(pointer);
  if (block == nullptr) return false;
  // Made even if the block goes elsewhere, so that its next Free can be a hit.
  if (destination.hit_name != 0) {
    LaneOf(destination.caller, destination.hit_name);
  }
  Lane* lane = LaneFor(destination);
  if (block->state == Block::kWatched) users_.erase(block);
  if (destination.observer != nullptr) {
    destination.observer->Saw(block->address);
  }
  const bool last = inventory_.IsLastToMerge(*block);
  inventory_.Reclaim(block);
  if (!destination.after.empty() && destination.graphs.empty()) {
    CountPassed(lane, block->size);
  }

  if (block->zone == kViewZone) {
    auto* stitched = static_cast<StitchedBlock*>(inventory_.Withdraw(block));
    for (Block* piece : stitched->pieces) PutAway(piece, lane, destination);
    views_.Dissolve(stitched, destination);
  } else if (lane != nullptr) {
    Keep(*lane, block);
  } else {
    PutAway(inventory_.Withdraw(block), lane, destination);
  }
  if (last) MergeAllCaches();
  return true;
}

Lane* Heap::LaneFor(const Destination& destination) {
  const Dependencies& after = destination.after;
  if (!destination.graphs.empty()) {
    return destination.reuse == Destination::Reuse::kThisBranch
               ? &graphs_.BranchOf(destination.caller, destination.graphs)
               : nullptr;
  }
  if (after.empty()) return &LaneOf(destination.caller);
  Timeline* sole = after.size() == 1 ? after[0].timeline.get() : nullptr;
  if (sole == timelines_.defaults.get()) return &lanes_.Of(kDefaultsKey, sole);
  if (sole == timelines_.whole.get()) return &lanes_.Of(kDeviceKey, sole);
  return nullptr;
}

void Heap::PutAway(Block* block, Lane* lane, const Destination& destination) {
  const Graphs& graphs = destination.graphs;
  if (lane != nullptr) {
    inventory_.arena().Merge(lane->spans, block, lane->now());
  } else if (graphs.empty()) {
    pending_.push_back({block, destination.after});
  } else {
    graphs_.Park({block, destination.after}, graphs,
                 destination.reuse == Destination::Reuse::kLaterGraphs);
    // The last of them may have gone since the block's users were read.
    if (AllReleased(graphs)) graphs_.Unpark(&pending_);
  }
}

[[gnu::flatten]] bool Heap::FreeByName(StreamKey name, const void* pointer) {
  const Locked lock(lock_);
  Lane* freer = lanes_.Named(name);
  Block* block = freer != nullptr ? inventory_.Find(pointer) : nullptr;
  if (block == nullptr || block->state != Block::kLive) return false;
  if (RoleOf(name) == Role::kRaw && !freer->timeline->unmarked()) return false;
  Lane* lane = freer;
  if (block->owner != freer->key()) {
    if (!IsDefault(block->owner) && block->owner != kIdleKey) return false;
    if (freer->key() != kDeviceKey) {
      lane = IsDefault(freer->key()) ? lanes_.Find(kDefaultsKey) : nullptr;
      if (lane == nullptr) return false;
    }
    CountPassed(lane, block->size);
  }
  const bool last = inventory_.IsLastToMerge(*block);
  inventory_.Reclaim(block);
  Keep(*lane, block);
  if (last) MergeAllCaches();
  return true;
}

void Heap::Keep(Lane& lane, Block* block) {
  // A cached block is stamped only when it is evicted. That would be too late
  // for one that the next wait for the device is to cover, and a graph has no
  // hits.
  if (lane.key() == kDeviceKey || RoleOf(lane.key()) == Role::kGraph) {
    inventory_.arena().Merge(lane.spans, inventory_.Withdraw(block),
                             lane.now());
  } else {
    block->owner = lane.key();
    inventory_.Cache(lane, block);
  }
}

void Heap::CountPassed(const Lane* lane, std::size_t bytes) {
  if (lane != nullptr && lane->key() == kDeviceKey) {
    inventory_.accounts().defers = true;
    if (WorthAWait(policy_, inventory_.accounts(), lane->bytes() + bytes)) {
      exempt_ = kNoOne;
    }
    return;
  }
  passed_between_threads_ += lane != nullptr;
  handed_over_ += bytes;
  if (handed_over_ > HandedOverBudget(inventory_.accounts().peak)) {
    exempt_ = kNoOne;
  }
}

Dependencies Heap::WorkBefore(const GraphMemory& graph) const {
  const Locked lock(lock_);
  return graphs_.WorkBefore(graph);
}

void Heap::OpenGraph(const std::shared_ptr<GraphMemory>& graph) {
  const Locked lock(lock_);
  graphs_.Open(inventory_.arena(), graph);
}

void Heap::CloseGraph(const GraphMemory& graph) {
  const Locked lock(lock_);
  graphs_.Close(graph);
}

void Heap::Unpark() {
  const Locked lock(lock_);
  graphs_.Unpark(&pending_);
}

}  // namespace cucache::detail
