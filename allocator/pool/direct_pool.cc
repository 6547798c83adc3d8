#include "pool/direct_pool.h"

#include "order/capture_gate.h"
#include "policy/release.h"
#include "pool/put_away.h"

namespace cucache::detail {

DirectPool::DirectPool(const SourceSettings& settings,
                       const CuAllocatorOptions& options,
                       const DeviceTimelines& timelines)
    : Pool(settings, options, timelines,
           MakeDirectSource(settings, !options.cache_memory)),
      caches_(options.cache_memory) {}

Block* DirectPool::Refill(const BlockRequest& request) {
  const Want want{.size = request.size,
                  .alignment = request.alignment,
                  .whole_up_to = LargestWhole(heap_.accounts(), request.size)};
  if (Block* block = Reuse(request, want)) return block;
  CheckContext();
  const std::size_t excess = policy_.overlaps ? 0 : ExcessOf(request.size);
  if (request.streamless() && caches_) {
    OweRelease(request.size, excess);
  } else if (excess != 0 && !request.unfenced) {
    if (Block* block = Borrow(request, want)) return block;
    handoff_.Settle(Breadth::kHandedOver, request.asker());
    if (Block* block = Reuse(request, want)) return block;
    MakeRoom(request.size);
  }
  if (Block* block = Allocate(request, want)) return block;

  heap_.With(MergeEveryCache);
  Status settled = Status::kSuccess;
  Status released = Status::kSuccess;
  Block* block = Borrow(request, want);
  if (block == nullptr) {
    settled = handoff_.SettleAll();
    block = Reuse(request, want);
  }
  if (block == nullptr) {
    released = releaser_.Release(Surplus{});
    block = Allocate(request, want);
  }
  return AfterLastResort(block, settled, released);
}

bool DirectPool::Collect(const BlockRequest& request, Breadth breadth) {
  // Whole blocks stay cached for as long as their stream may want them.
  heap_.With(MergeAbandonedCaches, breadth, request.asker());
  return handoff_.Collect(request, breadth, Adoption::kNever);
}

Block* DirectPool::Reuse(const BlockRequest& request, const Want& want) {
  if (!caches_) return nullptr;
  if (Block* block = heap_.With(ClaimReady, request, want)) return block;
  heap_.With([&](Holdings& held) {
    ReturnHeldBack(held);
    held.lanes.ForEach([&](Lane& lane) {
      held.inventory.MergeNearest(lane, want.size, want.alignment);
    });
  });
  Collect(request, Breadth::kEverything);
  return heap_.With(ClaimReady, request, want);
}

Block* DirectPool::Borrow(const BlockRequest& request, const Want& want) {
  return caches_ ? handoff_.Borrow(request, want) : nullptr;
}

Block* DirectPool::Allocate(const BlockRequest& request, const Want& want) {
  // The driver's large allocations start on a page, and its rows are aligned.
  bool padded = request.alignment > tuning::kPage ||
                (request.shape.rows == 1 && request.size <= kMiB &&
                 request.alignment > kMinAlignment);
  for (bool ran_out = false; !ran_out; padded = true) {
    const BlockRequest asked = padded ? Padded(request) : request;
    if (Block* block = Grow({DriverFootprint(asked.size)}, request, asked.shape,
                            want, &ran_out)) {
      return block;
    }
  }
  return nullptr;
}

std::size_t DirectPool::ExcessOf(std::size_t size) {
  return Excess(heap_.accounts(), {size}, size);
}

void DirectPool::ReleaseLate(std::size_t /*size*/) { MakeRoom(0); }

void DirectPool::MakeRoom(std::size_t size) {
  releaser_.Release({.floor = heap_.accounts().budget.reservation()});
  const std::size_t excess = ExcessOf(size);
  if (excess == 0) return;
  heap_.With([&](Holdings& held) { held.inventory.Evict(held.lanes, excess); });
  releaser_.Release(Surplus{});
  if (ExcessOf(size) == 0) return;
  // An aligned block and its padding are released only when both are idle.
  handoff_.Settle(Breadth::kEverything, kIdleKey);
  releaser_.Release(Surplus{});
}

std::size_t DirectPool::LargestUnused(std::size_t size, bool scoped,
                                      std::size_t* releasable) {
  const Unused unused = heap_.With(
      Survey, size, CaptureGate::IsShut(settings_.held_up()), scoped);
  *releasable = unused.releasable;
  const bool serves =
      caches_ && unused.closest <= LargestWhole(heap_.accounts(), size);
  return serves ? unused.closest : 0;
}

}  // namespace cucache::detail
