#include "pool/releaser.h"

#include "order/capture_gate.h"

namespace cucache::detail {

template <typename Call>
Status Releaser::OutsideCaptures(Call call) const {
  const CaptureGate::Pass pass(settings_.held_up());
  if (!pass) return Status::kCaptureUnsupported;
  const Status status =
      CheckDeviceNotCapturing(settings_.driver, settings_.device);
  return status == Status::kSuccess ? call() : status;
}

void Releaser::UnmapSpentViews(std::size_t most, bool wait) {
  heap_.With([&](Holdings& held) { held.views.TakeSpent(&spent_views_); });
  wait |= spent_views_.size() > tuning::kViews;
  for (; most > 0 && !spent_views_.empty(); --most) {
    const View& view = spent_views_.front();
    for (const Prerequisite& work : view.after) {
      if (!work.finished()) work.timeline->Poll(true);
    }
    if (wait) handoff_.Wait(view.after);
    if (!AllFinished(view.after) || OutsideCaptures([&] {
                                      return source_.UnmapView(view.addresses);
                                    }) != Status::kSuccess) {
      return;
    }
    spent_views_.pop_front();
  }
}

Status Releaser::Release(const Surplus& surplus) {
  if (CaptureGate::IsShut(settings_.held_up()))
    return Status::kCaptureUnsupported;
  Claims claims(heap_);
  heap_.With(ClaimSurplus, surplus, &claims);
  return Release(&claims);
}

Status Releaser::Release(Claims* claims) {
  if (claims->empty()) return Status::kSuccess;
  Prerequisites all;
  heap_.With([&](Holdings& held) {
    for (const Pending& claim : *claims) {
      held.views.Retire(claim.block->range());
      for (const Prerequisite& work : claim.after) {
        Depend(&all, *work.timeline, work.stamp);
      }
    }
  });
  Status status = handoff_.Wait(all);
  // A whole view goes in one call, where each of its chunks would take one.
  UnmapSpentViews(kUnlimited, false);
  while (status == Status::kSuccess && !claims->empty()) {
    Block* block = claims->front().block;
    status = OutsideCaptures([&] { return source_.Return(block->range()); });
    if (status != Status::kSuccess) break;
    claims->pop_front();
    heap_.With(Forget, block);
  }
  return status;
}

void Releaser::ReleaseAll() {
  source_.ReturnAll();
  spent_views_.clear();
  heap_.With(ForgetAll);
}

void Releaser::Check(Status status, const char* action) const {
  if (status != Status::kCaptureUnsupported && status != Status::kUnloading) {
    settings_.driver.Check(status, action);
  }
}

}  // namespace cucache::detail
