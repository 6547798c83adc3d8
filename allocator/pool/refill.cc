// How a refill finds memory. What it gives back is in refill_release.cc.
#include "pool/refill.h"

#include "base/messages.h"
#include "policy/release.h"

namespace cucache::detail {
namespace {

// The request with room to be aligned wherever the driver puts it.
BlockRequest Padded(BlockRequest request) {
  request.size += request.alignment - kMinAlignment;
  request.shape = {request.size};
  return request;
}

}  // namespace

Block* Refill::Supply(const BlockRequest& request) {
  if (!reserved_) Reserve();
  const Accounts accounts = heap_.accounts();
  if (accounts.held > accounts.limit) {
    ShrinkToLimit();
    if (accounts.in_use + request.size > accounts.limit) return nullptr;
  }
  // A reservation is one region, which small requests must share.
  const Reach reach = accounts.reservation != 0 ? Reach::kAny : Reach::kFitting;

  if (Block* block = Reuse(request, reach)) return block;
  settings_.driver.Check(settings_.driver.CheckContext(), "allocate memory");
  if (!heap_.policy().overlaps) {
    if (Block* block = ExchangeSegment(request)) return block;
    if (Block* block = StayWithinFactor(request, reach)) return block;
  }
  if (Block* block = Grow(request, false)) return block;
  return LastResort(request);
}

void Refill::Reserve() {
  Accounts accounts = heap_.accounts();
  const std::size_t bytes =
      std::min(RoundUp(accounts.reservation, tuning::kPage),
               RoundDown(accounts.limit, tuning::kPage));
  heap_.SetReservation(bytes);
  if (bytes != 0) {
    settings_.driver.Check(settings_.driver.CheckContext(), "allocate memory");
    const Growth growth = LeastGrowth(heap_.policy(), accounts, {bytes});
    Obtained got;
    const Status status = source_.Obtain(growth, {bytes}, &got);
    if (status == Status::kOutOfMemory) {
      Warn("the initial reservation of " + FormatBytes(bytes) +
           " does not fit on device " + std::to_string(settings_.device) +
           "; growing on demand instead");
      heap_.SetReservation(0);
    } else {
      settings_.driver.Check(status, "make the initial reservation");
      heap_.Commit(got, growth.zone, {.caller = {}, .idle = true});
    }
  }
  reserved_ = true;
}

// Memory whose work has finished is everyone's, so it comes before all else.
Block* Refill::Reuse(const BlockRequest& request, Reach reach) {
  if (Block* block = heap_.ClaimReady(request, reach)) return block;
  const bool exposed = heap_.Expose(request);
  const bool collected = handoff_.Collect(request, Breadth::kEverything);
  return exposed || collected ? heap_.ClaimReady(request, reach) : nullptr;
}

Shortage Refill::Assess(const BlockRequest& request, Stitching stitching) {
  const Policy& policy = heap_.policy();
  const bool in_flight =
      policy.splits && (policy.overlaps || handoff_.stalling());
  Shortage shortage = heap_.Assess(request, in_flight, stitching);
  // What is in flight dips at every step, but the memory for it stays.
  peak_in_flight_ =
      in_flight ? std::max(peak_in_flight_, shortage.in_flight) : 0;
  if (shortage.in_flight != 0) shortage.in_flight = peak_in_flight_;
  return shortage;
}

std::size_t Refill::ExcessOf(const BlockRequest& request, Stitching stitching) {
  return Excess(heap_.policy(), heap_.accounts(), Assess(request, stitching));
}

// Gives a block if busy memory serves. Otherwise it releases what it can.
Block* Refill::StayWithinFactor(const BlockRequest& request, Reach reach) {
  // The first is the quicker to tell, and mostly enough.
  if (ExcessOf(request, Stitching::kNever) == 0 || ExcessOf(request) == 0) {
    return nullptr;
  }
  const Policy& policy = heap_.policy();
  // Idle segments that are too small for everyone would keep streams borrowing
  // from each other for ever.
  if (handoff_.stalling() && policy.splits && !policy.stitches) {
    ReleaseUnused(heap_.accounts().reservation, true);
    if (ExcessOf(request) == 0) return nullptr;
  }
  if (handoff_.stalling() &&
      TooSoonToStall(policy, heap_.accounts(),
                     Assess(request, Stitching::kIfWorthIt),
                     handoff_.calls_since_stall())) {
    return nullptr;
  }
  if (Block* block = handoff_.Borrow(request, reach)) return block;
  // Blocks that were handed over merge only once they have finished. And what
  // could be released can as well be stitched, once it has.
  handoff_.Settle(policy.stitches ? Breadth::kEverything : Breadth::kHandedOver,
                  request.asker());
  if (Block* block = Reuse(request, reach)) return block;
  if (!policy.stitches) MakeRoom(request);
  return nullptr;
}

Block* Refill::Grow(const BlockRequest& request, bool frugal) {
  const Policy& policy = heap_.policy();
  // The driver's large allocations start on a page, so padding is the
  // exception.
  bool padded = request.alignment > tuning::kPage ||
                (!policy.splits && request.shape.rows == 1 &&
                 request.size <= kMiB && request.alignment > kMinAlignment);
  Stitching stitching = frugal ? Stitching::kIfPossible : Stitching::kIfWorthIt;
  for (;;) {
    const BlockRequest asked = padded ? Padded(request) : request;
    const Accounts accounts = heap_.accounts();
    const Shortage shortage = Assess(asked, stitching);
    if (shortage.to_map == 0) {
      if (Block* block = Stitch(request)) return block;
      stitching = Stitching::kNever;
      continue;
    }
    const Growth growth = frugal ? LeastGrowth(policy, accounts, shortage)
                                 : AmpleGrowth(policy, accounts, shortage);
    if (growth.bytes > Minus(accounts.limit, accounts.held)) return nullptr;
    if (shortage.in_flight != 0) handoff_.CountSparedStall();

    Obtained got;
    const Status status = source_.Obtain(growth, asked.shape, &got);
    if (status == Status::kOutOfMemory) {
      driver_ran_out_ = true;
      return nullptr;
    }
    settings_.driver.Check(status, "allocate memory");
    handoff_.CountGrowth();
    if (Block* block = heap_.Commit(got, growth.zone, request)) return block;
    padded |= !shortage.stitch;
    // A segment that came instead cannot be stitched.
    if (got.chunk_size == 0) stitching = Stitching::kNever;
  }
}

Block* Refill::Stitch(const BlockRequest& request) {
  std::vector<Range> runs = heap_.PlanView(request);
  if (runs.empty()) return nullptr;
  UnmapSpentViews(false);
  ViewAddresses addresses;
  const Status status = source_.MapView(runs, &addresses);
  if (status == Status::kNotSupported || status == Status::kOutOfMemory) {
    return nullptr;
  }
  settings_.driver.Check(status, "map a view of free memory");
  return heap_.AddView(addresses, std::move(runs), request);
}

Block* Refill::LastResort(const BlockRequest& request) {
  heap_.MergeCaches();
  Status settled = Status::kSuccess;
  Status released = Status::kSuccess;
  Block* block = handoff_.Borrow(request, Reach::kFitting);
  if (block == nullptr) {
    // Once every stream has finished, all free memory merges.
    settled = handoff_.Settle(Breadth::kEverything);
    block = Reuse(request, Reach::kFitting);
  }
  // A view can use the same chunks that a release would give back.
  if (block == nullptr && heap_.policy().stitches) block = Grow(request, true);
  if (block == nullptr) {
    released = ReleaseUnused(0);
    block = Grow(request, true);
  }
  if (block == nullptr) block = Reuse(request, Reach::kAny);
  if (block == nullptr) {
    CheckUnlessSkipped(settled, "wait for freed memory");
    CheckUnlessSkipped(released, "release unused memory");
  }
  if ((block == nullptr || driver_ran_out_) && heap_.LowerFactor()) {
    Warn(std::string(Name(settings_.kind)) + " memory ran short on device " +
         std::to_string(settings_.device) +
         "; released the cache and lowered memory_factor to " +
         FormatNumber(tuning::kLoweredFactor, 1));
  }
  return block;
}

}  // namespace cucache::detail
