#include "pool/heap.h"

#include "order/capture_gate.h"
#include "pool/put_away.h"

namespace cucache::detail {

void Heap::CloseHits() {
  const Locked lock(lock_);
  holdings_.lanes.UnpublishAll();
}

void Heap::Publish(StreamKey name, const Caller& caller) {
  if (name == 0) return;
  Lane& lane = holdings_.LaneOf(caller);
  // A scope shuts the gate before it closes the hits, so none slips between.
  if (holdings_.lanes.Named(name) != &lane && !CaptureGate::IsShut() &&
      !holdings_.accounts().over_limit()) {
    holdings_.lanes.Publish(name, lane);
  }
}

[[gnu::noinline]] Block* Heap::TakeIdle(Lane& lane, std::size_t size,
                                        std::size_t alignment) {
  Lane& idle = holdings_.lanes.idle();
  if (&lane == &idle || idle.bytes() == 0) return nullptr;
  Block* block = inventory().TakeNewest(idle, size, alignment);
  if (block == nullptr) block = inventory().Take(idle, size, alignment);
  if (block != nullptr) block->owner = lane.key;
  return block;
}

[[gnu::flatten]] void* Heap::TakeByName(StreamKey name, std::size_t size,
                                        std::size_t alignment) {
  const Locked lock(lock_);
  Lane* lane = holdings_.lanes.Named(name);
  if (lane == nullptr) return nullptr;
  Block* block = inventory().TakeNewest(*lane, size, alignment);
  if (block == nullptr && !holdings_.sweeps.IsDue(lane->key)) {
    block = TakeAtHand(*lane, size, alignment);
  }
  return block != nullptr ? inventory().Lend(block, size, this_thread.tag)
                          : nullptr;
}

[[gnu::flatten]] Freed Heap::FreeByName(StreamKey name, const void* pointer) {
  const Locked lock(lock_);
  Lane* lane = holdings_.lanes.Named(name);
  if (lane == nullptr) return Freed::kNo;
  // A mark that was made before this free does not cover it.
  if (RoleOf(name) == Role::kRaw && lane->timeline->role() == Role::kRaw &&
      !lane->timeline->unmarked()) {
    return Freed::kNo;
  }
  Block* block = ReclaimOwn(*lane, pointer);
  if (block == nullptr) return Freed::kNo;
  if (name != kDeviceKey) {
    inventory().Cache(*lane, block);
    return Freed::kYes;
  }
  block->state = Block::kHeldBack;
  holdings_.held_back.Add(block, holdings_.timelines.whole->now());
  return AfterDeferring(holdings_);
}

void* Heap::Take(const BlockRequest& request, std::optional<Breadth>* due) {
  // A graph must weigh its own memory against idle memory, which takes a
  // search.
  if (request.graphs != nullptr) return nullptr;
  const Locked lock(lock_);
  if (holdings_.accounts().over_limit()) return nullptr;
  Publish(request.hit_name, request.caller);
  Lane& home = holdings_.HomeOf(request);
  Block* block = inventory().TakeNewest(home, request.size, request.alignment);
  if (block != nullptr) return LendTo(request, block);
  if (due != nullptr && (*due = holdings_.sweeps.Due(request.asker()))) {
    return nullptr;
  }
  block = TakeAtHand(home, request.size, request.alignment);
  if (block == nullptr && (block = ClaimStitched(holdings_, request))) {
    inventory().Admit(block, request.used);
  }
  return block != nullptr ? LendTo(request, block) : nullptr;
}

void* Heap::Lend(Block* block, const BlockRequest& request) {
  const Locked lock(lock_);
  return LendTo(request, inventory().Admit(block, request.used));
}

void* Heap::LendTo(const BlockRequest& request, Block* block) {
  block->owner = request.caller.key;
  if (request.observer != nullptr) request.observer->Saw(block->address);
  void* pointer = inventory().Lend(block, request.used, request.tag);
  if (block->zone == kViewZone) block->state = Block::kWatched;
  return pointer;
}

Block* Heap::FindLive(const void* pointer) {
  Block* block = inventory().Find(pointer);
  return block != nullptr && block->live() ? block : nullptr;
}

bool Heap::Inspect(const void* pointer, LiveBlock* found) {
  const Locked lock(lock_);
  const Block* block = FindLive(pointer);
  if (block == nullptr) return false;
  found->taker = block->owner;
  found->size = block->size;
  found->used = block->used;
  found->tag = block->tag;
  found->stitched = block->zone == kViewZone;
  if (block->state == Block::kLive) return true;
  if (const auto users = holdings_.users.find(block);
      users != holdings_.users.end()) {
    found->users = users->second;
  }
  return true;
}

bool Heap::AddUsers(const void* pointer, const BlockUsers& more) {
  const Locked lock(lock_);
  Block* block = FindLive(pointer);
  if (block == nullptr) return false;
  BlockUsers& users = holdings_.users[block];
  block->state = Block::kWatched;
  Unite(&users.readers, more.readers);
  Unite(&users.graphs, more.graphs);
  users.capture = std::max(users.capture, more.capture);
  users.checked_bytes = std::max(users.checked_bytes, more.checked_bytes);
  return true;
}

Freed Heap::Free(const void* pointer, const Destination& destination) {
  const Locked lock(lock_);
  Block* block = FindLive(pointer);
  if (block == nullptr) return Freed::kNo;
  // Even if this block goes elsewhere, so that the next Free can be a hit.
  Publish(destination.hit_name, destination.caller);
  PutAway(holdings_, block, destination);
  return destination.deferred() ? AfterDeferring(holdings_) : Freed::kYes;
}

}  // namespace cucache::detail
