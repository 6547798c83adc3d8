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
  if (lanes_.busy().size() > lane_limit_) due_ = true;
  // A scope shuts the gate before it closes the hits, so none slips between.
  if (hit_name != 0 && !CaptureGate::IsShut() && !over_limit()) {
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

Block* Heap::TakeIdle(Lane& lane, std::size_t size, std::size_t alignment) {
  if (&lane == &lanes_.idle()) return nullptr;
  Block* block = inventory_.Take(lanes_.idle(), size, alignment);
  if (block != nullptr) block->owner = lane.key();
  return block;
}

void* Heap::LendTo(const BlockRequest& request, Block* block) {
  block->owner = request.caller.key;
  if (request.observer != nullptr) request.observer->Saw(block->address);
  return inventory_.Lend(block, request.used, request.tag);
}

void* Heap::Take(const BlockRequest& request) {
  // A graph must weigh its own memory against idle memory, which takes a
  // search.
  if (!policy_.reuses || request.graphs != nullptr) return nullptr;
  const Locked lock(lock_);
  if (over_limit()) return nullptr;
  Block* block = TakeAtHand(HomeOf(request), request.size, request.alignment);
  return block != nullptr ? LendTo(request, block) : nullptr;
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
  if (block->state == Block::kWatched) found->users = users_.at(block);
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
  if (destination.hit_name != 0)
    LaneOf(destination.caller, destination.hit_name);
  if (block->state == Block::kWatched) users_.erase(block);
  if (destination.observer != nullptr)
    destination.observer->Saw(block->address);
  inventory_.Reclaim(block);
  PutAway(block, destination);
  return true;
}

void Heap::PutAway(Block* block, const Destination& destination) {
  const auto& [caller, after, graphs, reuse, hit_name, observer] = destination;
  if (!graphs.empty()) {
    inventory_.Withdraw(block);
    if (reuse == Destination::Reuse::kThisBranch) {
      inventory_.arena().Merge(graphs_.BranchOf(caller, graphs).spans, block,
                               0);
      return;
    }
    graphs_.Park({block, after}, graphs,
                 reuse == Destination::Reuse::kLaterGraphs);
    if (graphs.back()->released) graphs_.Unpark(&pending_);
    return;
  }
  if (after.empty()) {
    block->owner = caller.key;
    return inventory_.Cache(LaneOf(caller), block);
  }
  const Timeline* sole = after.size() == 1 ? after[0].timeline.get() : nullptr;
  if (sole == timelines_.defaults.get()) return GiveToDefaults(block);
  if (sole == timelines_.whole.get()) return HoldBack(block);
  CountHandedOver(block->size);
  pending_.push_back({inventory_.Withdraw(block), after});
}

bool Heap::FreeAnothers(const Lane& freer, Block* block) {
  const bool deferred = freer.key() == kDeviceKey;
  const bool streamless = IsDefault(block->owner) || block->owner == kIdleKey;
  if (!streamless || !(deferred || IsDefault(freer.key()))) return false;
  // Making a lane may throw, which is for the slow function.
  if (!deferred && lanes_.Find(kDefaultsKey) == nullptr) return false;
  inventory_.Reclaim(block);
  deferred ? HoldBack(block) : GiveToDefaults(block);
  return true;
}

void Heap::GiveToDefaults(Block* block) {
  CountHandedOver(block->size);
  ++passed_between_threads_;
  block->owner = kDefaultsKey;
  inventory_.Cache(lanes_.Of(kDefaultsKey, timelines_.defaults.get()), block);
}

void Heap::HoldBack(Block* block) {
  // It is stamped at once, so that the next wait for the device covers it.
  Lane& lane = lanes_.Of(kDeviceKey, timelines_.whole.get());
  inventory_.arena().Merge(lane.spans, inventory_.Withdraw(block), lane.now());
}

void Heap::CountHandedOver(std::size_t bytes) {
  handed_over_ += bytes;
  if (handed_over_ > HandedOverBudget(inventory_.accounts().peak)) due_ = true;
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
