#include "pool/arena_pool.h"

#include "base/messages.h"
#include "order/capture_gate.h"
#include "policy/release.h"
#include "pool/put_away.h"

namespace cucache::detail {
namespace {

Want WantOf(Holdings& held, const BlockRequest& request) {
  const Inventory& inventory = held.inventory;
  return {.size = request.size,
          .alignment = request.alignment,
          .zone = inventory.ZoneOf(request.size),
          .crowding =
              CrowdingOf(inventory.policy(), held.accounts(), request.size)};
}

// The same, however much it would strand.
Want Uncrowded(Want want) {
  want.crowding = {};
  return want;
}

// Fills in what the size of a new segment depends on.
void MeasureSegments(Holdings& held, const BlockRequest& request,
                     Shortage* shortage) {
  const std::size_t near = request.size - request.size / tuning::kOutgrownShare;
  held.UsableBy(request).ForEachLarge(tuning::kPage, [&](const Block* span) {
    if (Arena::IsWholeRegion(span)) {
      if (span->size < near) shortage->outgrown += span->size;
    } else if (span->right == nullptr &&
               span->region > tuning::kModestSegment) {
      shortage->ends += span->size;
    }
  });
}

}  // namespace

ArenaPool::ArenaPool(const SourceSettings& settings,
                     const CuAllocatorOptions& options,
                     const DeviceTimelines& timelines)
    : Pool(settings, options, timelines,
           SourceFor(options, settings.kind) == Source::kMapped
               ? MakeMappedSource(settings)
               : MakeSegmentSource(settings)) {}

Block* ArenaPool::Refill(const BlockRequest& request) {
  Reserve();
  const Want want = heap_.With(WantOf, request);
  if (Block* block = Reuse(request, want)) return block;
  CheckContext();
  if (!policy_.overlaps && request.streamless()) {
    OweRelease(request.size, OvershootOf(request, want).excess);
  } else if (!policy_.overlaps && !request.unfenced) {
    if (Block* block = ExchangeSegment(request, want)) return block;
    if (Block* block = StayWithinFactor(request, want)) return block;
  }
  if (Block* block = GrowOrStitch(request, want, false)) return block;
  return LastResort(request, want);
}

void ArenaPool::Reserve() {
  const Accounts accounts = heap_.accounts();
  const std::size_t bytes =
      RoundDown(accounts.budget.reservation(), tuning::kPage);
  if (bytes == 0 || accounts.held != 0) return;
  CheckContext();
  bool ran_out = false;
  Grow(Step(policy_, accounts, {bytes}, true), {.caller = {}, .idle = true},
       {bytes}, {}, &ran_out);
  FollowSource();
  if (!ran_out) return;
  heap_.With([](Holdings& held) {
    held.inventory.Rebudget([](Budget& budget) {
      budget.KeepAtMost(0);
      budget.ForgetHistory();
    });
  });
  Warn("the initial reservation of " + FormatBytes(bytes) +
       " does not fit on device " + std::to_string(device()) +
       "; growing on demand instead");
}

bool ArenaPool::Collect(const BlockRequest& request, Breadth breadth) {
  // In one large region, a busy stream that adopts makes everything look busy.
  // That is the lesser harm only to a program that does not repeat itself,
  // and most of whose memory is not in flight.
  const bool wary = heap_.With([&](Holdings& held) {
    MergeCaches(held, breadth, request.asker());
    const bool irregular = held.views.AreDear(held.inventory.calls()) &&
                           peak_in_flight_ < held.accounts().peak;
    return held.accounts().budget.reservation() != 0 ||
           (policy_.maps() && !irregular);
  });
  return handoff_.Collect(request, breadth,
                          wary ? Adoption::kIfCalm : Adoption::kAlways);
}

// Memory whose work has finished is everyone's, so it comes before all else.
Block* ArenaPool::Reuse(const BlockRequest& request, const Want& want) {
  if (Block* block = heap_.With(ClaimReady, request, want)) return block;
  const bool merged = heap_.With([](Holdings& held) {
    ReturnHeldBack(held);
    return MergeEveryCache(held);
  });
  const bool collected = Collect(request, Breadth::kEverything);
  return merged || collected ? heap_.With(ClaimReady, request, want) : nullptr;
}

// Gives a block only if the segment could not go, and is cut after all.
Block* ArenaPool::ExchangeSegment(const BlockRequest& request,
                                  const Want& want) {
  if (!CaptureGate::IsShut(settings_.held_up())) {
    Claims claims(heap_);
    heap_.With(ClaimTooLarge, request, want, &claims);
    if (releaser_.Release(&claims) == Status::kSuccess) return nullptr;
  }
  return heap_.With(ClaimReady, request, Uncrowded(want));
}

Shortage ArenaPool::Assess(const BlockRequest& request, Zone zone,
                           Stitching stitching) {
  const bool in_flight = policy_.overlaps || handoff_.stalling();
  if (!policy_.stitches || zone == kSmallZone) stitching = Stitching::kNever;
  return heap_.With([&](Holdings& held) {
    const UsableMemory usable = held.UsableBy(request);
    Shortage shortage{
        .size = request.size,
        .zone = zone,
        .in_flight = in_flight ? InFlight(held, held.HomeOf(request)) : 0,
        .fragments = usable.own_bytes(),
        .for_graph = request.graphs != nullptr};
    if (policy_.maps()) {
      held.views.Assess(held.accounts(), usable, request.alignment, stitching,
                        held.inventory.calls(), &shortage);
    }
    // What is in flight dips at every step, but the memory for it stays.
    peak_in_flight_ =
        in_flight ? std::max(peak_in_flight_, shortage.in_flight) : 0;
    if (shortage.in_flight != 0) shortage.in_flight = peak_in_flight_;
    return shortage;
  });
}

ArenaPool::Overshoot ArenaPool::OvershootOf(const BlockRequest& request,
                                            const Want& want) {
  const Accounts accounts = heap_.accounts();
  const Shortage shortage = Assess(request, want.zone, Stitching::kIfWorthIt);
  const std::size_t step =
      shortage.to_map != 0 ? Step(policy_, accounts, shortage, true).bytes : 0;
  return {accounts, shortage, step,
          step != 0 ? Excess(accounts, shortage, step) : 0};
}

// Gives a block if busy memory serves. Otherwise it releases what it can.
Block* ArenaPool::StayWithinFactor(const BlockRequest& request,
                                   const Want& want) {
  Overshoot over = OvershootOf(request, want);
  if (over.excess == 0) return nullptr;
  const std::size_t floor = over.accounts.budget.reservation();
  if (handoff_.stalling()) {
    // Idle segments that are too small for everyone would keep streams
    // borrowing from each other for ever.
    if (!policy_.stitches) {
      releaser_.Release({.floor = floor, .idle_only = true});
      over = OvershootOf(request, want);
    }
    if (over.excess == 0 ||
        TooSoonToStall(over.accounts, over.shortage, over.step,
                       handoff_.calls_since_stall())) {
      return nullptr;
    }
  }
  if (Block* block = handoff_.Borrow(request, want)) return block;
  // Blocks that were handed over merge only once they have finished. And what
  // could be released can as well be stitched, once it has.
  handoff_.Settle(
      policy_.stitches ? Breadth::kEverything : Breadth::kHandedOver,
      request.asker());
  if (Block* block = Reuse(request, want)) return block;
  ReleaseForFactor({});
  return nullptr;
}

void ArenaPool::ReleaseForFactor(Surplus surplus) {
  if (policy_.stitches) return;
  const Accounts before = heap_.accounts();
  surplus.floor = before.budget.reservation();
  releaser_.Release(surplus);
  heap_.With([&](Holdings& held) {
    if (held.accounts().held == before.held) return;
    held.inventory.Rebudget(
        [&](Budget& budget) { budget.CountRelease(before.peak); });
  });
}

void ArenaPool::ReleaseLate(std::size_t size) {
  releaser_.UnmapSpentViews(kUnlimited, false);
  if (policy_.stitches) return;
  heap_.With(
      [](Holdings& held) { held.inventory.MergeCache(held.lanes.idle()); });
  ReleaseForFactor({.idle_only = true, .under = size});
}

Block* ArenaPool::GrowOrStitch(const BlockRequest& request, const Want& want,
                               bool frugal) {
  // The driver's large allocations start on a page, so padding is the
  // exception.
  bool padded = request.alignment > tuning::kPage;
  Stitching stitching = frugal ? Stitching::kIfPossible : Stitching::kIfWorthIt;
  for (;;) {
    const BlockRequest asked = padded ? Padded(request) : request;
    Shortage shortage = Assess(asked, want.zone, stitching);
    if (shortage.to_map == 0) {
      if (Block* block = Stitch(request, stitching)) return block;
      stitching = Stitching::kNever;
      continue;
    }
    if (!policy_.maps()) heap_.With(MeasureSegments, asked, &shortage);
    const Growth growth = Step(policy_, heap_.accounts(), shortage, frugal);
    bool ran_out = false;
    Block* block =
        Grow(growth, request, asked.shape, Uncrowded(want), &ran_out);
    if (ran_out) return nullptr;
    if (shortage.in_flight != 0) handoff_.CountSparedStall();
    FollowSource();
    if (block != nullptr) return block;
    padded |= !shortage.stitch;
    // A segment that came instead cannot be stitched.
    if (growth.chunk_size == 0) stitching = Stitching::kNever;
  }
}

void ArenaPool::FollowSource() {
  if (source_->kind() == policy_.source) return;
  policy_ = heap_.With([](Holdings& held) {
    held.inventory.FallBackToSegments();
    return held.inventory.policy();
  });
}

Block* ArenaPool::Stitch(const BlockRequest& request, Stitching stitching) {
  ViewPlan plan = heap_.With([&](Holdings& held) {
    return held.views.Plan(held.UsableBy(request), request.size,
                           request.alignment, stitching);
  });
  if (plan.bytes < request.size) return nullptr;
  // Retired views wait for a mark, which a raw stream can have only while a
  // call names it.
  const Caller& caller = request.caller;
  if (caller.role() == Role::kRaw && !caller.capture.capturing) {
    caller.timeline->MarkRaw(caller.handle);
  }
  // A new view retires at most one, so two keep up, and no call is long.
  if (request.streamless()) {
    OweRelease(request.size, kUnlimited);
  } else {
    releaser_.UnmapSpentViews(2, false);
  }

  std::list<View> fresh{{.addresses = {}, .runs = std::move(plan.runs)}};
  const Status status =
      source_->MapView(fresh.front().runs, &fresh.front().addresses);
  if (status == Status::kNotSupported || status == Status::kOutOfMemory) {
    return nullptr;
  }
  settings_.driver.Check(status, "map a view of free memory");
  return heap_.With([&](Holdings& held) {
    held.views.Add(&fresh, held.inventory.calls());
    return held.views.Claim(held.arena(), held.UsableBy(request), request.size,
                            request.alignment, stitching,
                            held.inventory.calls());
  });
}

Block* ArenaPool::LastResort(const BlockRequest& request, const Want& want) {
  Status settled = Status::kSuccess;
  Status released = Status::kSuccess;
  Block* block = handoff_.Borrow(request, want);
  if (block == nullptr) {
    // Once every stream has finished, all free memory merges.
    settled = handoff_.SettleAll();
    block = Reuse(request, want);
  }
  // A view can use the same chunks that a release would give back.
  if (block == nullptr && policy_.stitches) {
    block = GrowOrStitch(request, want, true);
  }
  if (block == nullptr) {
    released = releaser_.Release(Surplus{});
    block = GrowOrStitch(request, want, true);
  }
  if (block == nullptr) {
    Want anything = Uncrowded(want);
    anything.any_zone = true;
    block = Reuse(request, anything);
  }
  return AfterLastResort(block, settled, released);
}

std::size_t ArenaPool::LargestUnused(std::size_t size, bool scoped,
                                     std::size_t* releasable) {
  const Unused unused = heap_.With([&](Holdings& held) {
    // A cache over its budget would be merged at the next miss anyway.
    if (held.inventory.cached() > held.inventory.cache_budget()) {
      MergeEveryCache(held);
    }
    return Survey(held, size, CaptureGate::IsShut(settings_.held_up()), scoped);
  });
  *releasable = unused.releasable;
  return unused.largest;
}

}  // namespace cucache::detail
