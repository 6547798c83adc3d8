// All that a heap's lock guards. Only Heap has one, and lends it while it holds
// that lock, so a function that is given one may use it freely. None of them
// calls the driver.
#pragma once

#include <list>
#include <unordered_map>

#include "pool/graph_pools.h"
#include "pool/held_back.h"
#include "pool/inventory.h"
#include "pool/request.h"
#include "pool/sweep_schedule.h"
#include "pool/usable_memory.h"
#include "pool/views.h"

namespace cucache::detail {

struct Holdings {
  Holdings(const Policy& policy, const Budget& budget,
           const DeviceTimelines& its_timelines)
      : inventory(policy, budget), timelines(its_timelines) {}

  const Accounts& accounts() const { return inventory.accounts(); }
  Arena& arena() { return inventory.arena(); }

  // The timeline on which other streams must see the caller's work finish. A
  // block that is kept to its stream may be in use on any.
  Timeline* SharedOn(Timeline* callers) const {
    return callers != nullptr && inventory.policy().keeps_to_stream
               ? timelines.whole.get()
               : callers;
  }
  // Makes it if there is none.
  Lane& LaneOf(const Caller& caller);
  // The lane that serves the request first.
  Lane& HomeOf(const BlockRequest& request);
  UsableMemory UsableBy(const BlockRequest& request);

  Inventory inventory;
  Lanes lanes;
  SweepSchedule sweeps;

  // Freed blocks that are in no lane yet.
  HeldBack held_back;
  std::list<Pending> pending;  // Oldest first.
  // Of the deferred ones among those, since they were last waited for.
  std::size_t deferred_bytes = 0;
  bool wait_is_wanted = false;  // At the next deferred free.
  GraphPools graphs;

  Views views;
  std::unordered_map<const Block*, BlockUsers> users;  // Of watched blocks.
  const DeviceTimelines timelines;
};

inline Lane& Holdings::LaneOf(const Caller& caller) {
  // What a deferred free holds back ends in the idle lane.
  if (caller.key == kDeviceKey) return lanes.idle();
  Lane& lane = lanes.Of(caller.key, SharedOn(caller.timeline));
  sweeps.CountLanes(lanes.of_streams().size());
  return lane;
}

inline Lane& Holdings::HomeOf(const BlockRequest& request) {
  if (request.graphs != nullptr) {
    return graphs.BranchOf(request.caller, *request.graphs);
  }
  return request.idle ? lanes.idle() : LaneOf(request.caller);
}

inline UsableMemory Holdings::UsableBy(const BlockRequest& request) {
  Lane* shared = request.graphs ? graphs.SharedBy(*request.graphs) : nullptr;
  return {HomeOf(request), shared, lanes.idle()};
}

// A claimed block in a view that is mapped already, or null.
inline Block* ClaimStitched(Holdings& held, const BlockRequest& request) {
  if (!held.inventory.policy().stitches ||
      held.inventory.ZoneOf(request.size) == kSmallZone) {
    return nullptr;
  }
  return held.views.Claim(held.arena(), held.UsableBy(request), request.size,
                          request.alignment, Stitching::kIfWorthIt,
                          held.inventory.calls());
}

}  // namespace cucache::detail
