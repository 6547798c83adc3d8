#include "pool/put_away.h"

#include <span>

namespace cucache::detail {
namespace {

// Where a block goes: to a lane, or among those held back, or else it waits for
// `after` and perhaps for graphs.
struct Route {
  Lane* lane = nullptr;
  bool held_back = false;
  Pending waiting{};
  bool parked = false;
};

bool IsOnly(const Prerequisites& work, const std::shared_ptr<Timeline>& one) {
  return work.size() == 1 && work[0].timeline == one;
}

// A block that is kept to its stream returns to the lane of its taker, once the
// others who were named have done with it.
Route RouteHome(Holdings& held, StreamKey taker, const Destination& to) {
  const Caller& freer = to.caller;
  Route route{.waiting = {.after = to.after, .home = taker}};
  Prerequisites& after = route.waiting.after;
  if (freer.key != taker || taker == kIdleKey) {
    Depend(&after, *held.timelines.whole);
    route.waiting.home = 0;
  } else if (freer.role() != Role::kThread &&
             freer.device == held.timelines.whole->device()) {
    std::erase_if(after, [&](const Prerequisite& work) {
      return work.timeline.get() == freer.timeline;
    });
  }
  return route;
}

Route RouteOf(Holdings& held, const Block& block, const Destination& to) {
  const Caller& freer = to.caller;
  const bool keeps = held.inventory.policy().keeps_to_stream;
  if (!to.graphs.empty()) {
    if (to.reuse == Destination::Reuse::kThisBranch) {
      return {.lane = &held.graphs.BranchOf(freer, to.graphs)};
    }
    Route route{.waiting = {.after = to.after}};
    // A scope ends with the whole device's work, but a graph only with its own.
    if (keeps && std::ranges::none_of(to.graphs, [](const auto& graph) {
          return graph->leased.load();
        })) {
      Depend(&route.waiting.after, *held.timelines.whole);
    }
    // The last of them may have gone since the block's users were read.
    route.parked = !DependOnReleased(&route.waiting.after, to.graphs);
    return route;
  }
  if (to.deferred()) {
    if (IsOnly(to.after, held.timelines.whole)) return {.held_back = true};
    return {.waiting = {.after = to.after, .deferred = true}};
  }
  if (to.after.empty() &&
      (!keeps || freer.key == block.owner || freer.key == kIdleKey)) {
    return {.lane = &held.LaneOf(freer)};
  }
  if (keeps) return RouteHome(held, block.owner, to);
  if (IsOnly(to.after, held.timelines.defaults)) {
    return {.lane =
                &held.lanes.Of(kDefaultsKey, held.timelines.defaults.get())};
  }
  return {.waiting = {.after = to.after}};
}

}  // namespace

void PutAway(Holdings& held, Block* block, const Destination& to) {
  Inventory& inventory = held.inventory;
  auto* stitched =
      block->zone == kViewZone ? static_cast<StitchedBlock*>(block) : nullptr;
  const std::span<Block* const> pieces =
      stitched ? std::span(stitched->pieces) : std::span(&block, 1);

  // Whatever may throw comes first.
  const Route route = RouteOf(held, *block, to);
  if (stitched) {
    Views::AddUsers(*stitched, held.SharedOn(to.caller.timeline), to);
  }
  if (route.lane == nullptr && !route.held_back) {
    std::list<Pending> waiting(pieces.size(), route.waiting);
    auto piece = pieces.begin();
    for (Pending& each : waiting) each.block = *piece++;
    if (route.parked) {
      held.graphs.Park(waiting, to.graphs,
                       to.reuse == Destination::Reuse::kLaterGraphs);
    } else {
      held.pending.splice(held.pending.end(), waiting);
    }
  }

  if (block->state == Block::kWatched) held.users.erase(block);
  if (to.observer != nullptr) to.observer->Saw(block->address);
  inventory.Reclaim(block);
  if (route.waiting.deferred) {
    held.deferred_bytes += block->size;
  } else if (!to.after.empty() && to.graphs.empty() && !route.held_back) {
    held.sweeps.CountHandedOver(block->size, held.accounts().peak);
  }

  // Only a plain block can be a hit again, and a graph has no hits.
  const bool whole = stitched == nullptr && to.graphs.empty();
  if (whole && route.lane != nullptr) {
    block->owner = route.lane->key;
    return inventory.Cache(*route.lane, block);
  }
  if (whole && route.held_back) {
    block->state = Block::kHeldBack;
  } else {
    inventory.Withdraw(block);
  }
  for (Block* piece : pieces) {
    if (route.lane != nullptr) {
      inventory.Merge(*route.lane, piece, route.lane->now());
    } else if (route.held_back) {
      held.held_back.Add(piece, held.timelines.whole->now());
    }
  }
  if (stitched) held.views.Dissolve(stitched);
}

[[gnu::noinline]] void ReturnHeldBack(Holdings& held) {
  Lane& idle = held.lanes.idle();
  held.held_back.TakeFinished(*held.timelines.whole, [&](Block* block) {
    if (block->state == Block::kHeldBack) {
      block->owner = kIdleKey;
      held.inventory.Cache(idle, block);
    } else {  // A piece of a stitched block.
      held.inventory.Merge(idle, block, 0);
    }
  });
}

}  // namespace cucache::detail
