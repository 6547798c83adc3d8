// How a refill gives memory back to the driver.
#include "order/capture_gate.h"
#include "policy/release.h"
#include "pool/refill.h"

namespace cucache::detail {

void Refill::UnmapSpentViews(bool wait) {
  spent_views_.splice(spent_views_.end(), heap_.TakeSpentViews());
  if (!wait && heap_.policy().overlaps &&
      spent_views_.size() < tuning::kSpentViews) {
    return;
  }
  spent_views_.remove_if([&](const View& view) {
    for (const Dependency& work : view.after) {
      if (!work.finished()) work.timeline->Poll(true);
      if (wait) handoff_.Wait(work);
    }
    const CaptureGate::Pass pass;
    return pass && AllFinished(view.after) &&
           CheckDeviceNotCapturing(settings_.driver, settings_.device) ==
               Status::kSuccess &&
           source_.UnmapView(view.addresses) == Status::kSuccess;
  });
}

Block* Refill::ExchangeSegment(const BlockRequest& request) {
  if (!CaptureGate::IsShut() &&
      Release(heap_.ClaimTooLarge(request)) == Status::kSuccess) {
    return nullptr;
  }
  if (!heap_.policy().exchanges) return nullptr;
  return heap_.ClaimReady(request, Reach::kOwnZone);
}

void Refill::MakeRoom(const BlockRequest& request) {
  ReleaseUnused(heap_.accounts().reservation);
  if (heap_.policy().splits) return;
  // Whole blocks stay cached until they must go, and then go by size x age.
  const std::size_t excess = ExcessOf(request);
  if (excess == 0) return;
  heap_.Evict(excess);
  ReleaseUnused(0);
  if (ExcessOf(request) == 0) return;
  // An aligned block and its padding are released only when both are idle.
  handoff_.Settle(Breadth::kEverything);
  ReleaseUnused(0);
}

Status Refill::ReleaseUnused(std::size_t floor, bool idle_only) {
  if (CaptureGate::IsShut()) return Status::kCaptureUnsupported;
  return Release(heap_.ClaimReleasable(kUnlimited, floor, idle_only));
}

Status Refill::Release(std::list<Pending> claims) {
  const auto release = [&](const Pending& claim) {
    for (const Dependency& work : claim.after) {
      const Status status = handoff_.Wait(work);
      if (status != Status::kSuccess) return status;
    }
    const CaptureGate::Pass pass;
    if (!pass) return Status::kCaptureUnsupported;
    const Status status =
        CheckDeviceNotCapturing(settings_.driver, settings_.device);
    if (status != Status::kSuccess) return status;
    return source_.Return(claim.block->range());
  };
  // A whole view goes in one call, where each of its chunks would take one.
  for (const Pending& claim : claims) heap_.RetireViews(claim.block->range());
  if (!claims.empty()) UnmapSpentViews(false);
  for (; !claims.empty(); claims.pop_front()) {
    if (const Status status = release(claims.front());
        status != Status::kSuccess) {
      heap_.Unclaim(std::move(claims));
      return status;
    }
    heap_.Returned(claims.front().block);
  }
  return Status::kSuccess;
}

void Refill::CheckUnlessSkipped(Status status, const char* action) const {
  if (status != Status::kCaptureUnsupported && status != Status::kUnloading) {
    settings_.driver.Check(status, action);
  }
}

std::size_t Refill::Trim(std::size_t floor) {
  const Accounts before = heap_.accounts();
  peak_in_flight_ = 0;
  heap_.SetReservation(std::min(before.reservation, floor));
  if (before.held <= floor) return 0;
  heap_.MergeCaches();
  const Status settled = handoff_.Settle(Breadth::kEverything);
  const Status released = ReleaseUnused(floor);
  UnmapSpentViews(true);
  CheckUnlessSkipped(settled, "wait for freed memory");
  CheckUnlessSkipped(released, "release memory");
  return before.held - heap_.accounts().held;
}

Status Refill::ShrinkToLimit() {
  const Accounts accounts = heap_.accounts();
  if (CaptureGate::IsShut()) return Status::kCaptureUnsupported;
  heap_.MergeCaches();
  return Release(
      heap_.ClaimReleasable(Minus(accounts.held, accounts.limit), 0));
}

Status Refill::ReleaseAll() {
  const CaptureGate::Pass pass;
  if (!pass) return Status::kCaptureUnsupported;
  source_.ReturnAll();
  heap_.Clear();
  spent_views_.clear();
  reserved_ = false;
  return Status::kSuccess;
}

}  // namespace cucache::detail
