#include "pool/handoff.h"

#include <utility>

#include "pool/claims.h"
#include "pool/put_away.h"

namespace cucache::detail {
namespace {

// Returns whether all of it has finished.
bool Ask(const Prerequisites& prerequisites) {
  for (const Prerequisite& work : prerequisites) work.timeline->Poll(true);
  return AllFinished(prerequisites);
}

bool Follows(Holdings& held, const Caller& caller, const Prerequisite& work) {
  return held.LaneOf(caller).Follows(*work.timeline, work.stamp);
}

void RememberFence(Holdings& held, const Caller& caller,
                   const Prerequisite& work) {
  // A record of old fences only saves new ones, so it need not be complete.
  constexpr std::size_t kRemembered = 256;
  auto& fenced = held.LaneOf(caller).fenced;
  if (fenced.size() > kRemembered) fenced.clear();
  fenced[work.timeline->key()] = work.stamp;
}

}  // namespace

bool Handoff::TakeTurn(StreamKey asker) {
  const std::uint64_t now = heap_.calls();
  if (collided_.exchange(false)) turns_.Collided(now);
  if (std::exchange(whose_turn_, asker) != asker) turns_.Changed(now);
  return turns_.ShareOneArena(now);
}

void Handoff::ResumeRawMarks(const Prerequisites& wanted) {
  constexpr std::int64_t kMost = INT64_MAX / tuning::kRawMarksGrowth;
  for (const Prerequisite& work : wanted) {
    if (work.timeline->role() != Role::kRaw) continue;
    if (raw_marks_left_ <= 0) {
      raw_marks_ = std::min(raw_marks_, kMost) * tuning::kRawMarksGrowth;
    }
    raw_marks_left_ = raw_marks_;
  }
}

bool Handoff::Collect(const BlockRequest& request, Breadth breadth,
                      Adoption adoption) {
  const Caller& caller = request.caller;
  const StreamKey asker = request.asker();
  const Outstanding found = heap_.With(FindOutstanding, breadth, asker);
  if (found.nothing) return false;
  Ask(found.others);
  ResumeRawMarks(found.others);

  bool adopts =
      TakeTurn(asker) && !request.idle && adoption != Adoption::kNever;
  // Whatever merges with a busy stream's spans is busy too. So such a stream
  // takes over memory only when it has run out, and not in passing.
  if (adopts &&
      (adoption == Adoption::kIfCalm || breadth != Breadth::kEverything)) {
    adopts = std::all_of(found.others.begin(), found.others.end(),
                         [&](const Prerequisite& work) {
                           return heap_.With(Follows, caller, work);
                         }) &&
             (IsDefault(asker) || Ask(found.own));
  }
  if (adopts) {
    heap_.With(Adopt, breadth, caller);
  } else {
    heap_.With(Sweep, breadth, asker);
  }
  return true;
}

Status Handoff::WaitUncounted(Prerequisites all) {
  std::erase_if(all, [](const Prerequisite& work) { return work.finished(); });
  return Timeline::WaitTogether(all, [&] { ++waits_; });
}

Status Handoff::Wait(const Prerequisites& all) {
  if (AllFinished(all)) return Status::kSuccess;
  CountStall();
  return WaitUncounted(all);
}

Status Handoff::WaitForHeldBack() {
  // Threads that wait at once may each subtract the same bytes, so the count
  // does not tell whether any are left.
  Prerequisites deferred;
  const auto [here, elsewhere] = heap_.With([&](Holdings& held) {
    ReturnHeldBack(held);
    deferred = FindDeferred(held);
    return std::pair(held.held_back.bytes(), held.deferred_bytes);
  });
  Status status = Status::kSuccess;
  if (here != 0) {
    ++waits_;
    status = device_->Wait(device_->now());
    heap_.With(ReturnHeldBack);
  }
  if (status != Status::kSuccess || (elsewhere == 0 && deferred.empty())) {
    return status;
  }
  status = WaitUncounted(std::move(deferred));
  heap_.With([&, bytes = elsewhere](Holdings& held) {
    SweepWaiting(held);
    if (status != Status::kSuccess) return;
    held.deferred_bytes = Minus(held.deferred_bytes, bytes);
  });
  return status;
}

Status Handoff::Fence(const Caller& caller, Prerequisite work) {
  if (heap_.With(Follows, caller, work)) return Status::kSuccess;
  // Which default stream a thread uses is unknown. Both follow the legacy
  // stream, which has nothing to wait for if the mark is its own.
  StreamHandle stream = caller.role() != Role::kThread ? caller.handle
                        : work.timeline.get() == caller.timeline
                            ? PerThreadStream()
                            : LegacyStream();
  const Status status =
      work.timeline->Fence(&work.stamp, caller.device, stream);
  if (status == Status::kNotSupported) return Wait({work});
  if (status != Status::kSuccess) return status;
  ++fences_;
  heap_.With(RememberFence, caller, work);
  return status;
}

Block* Handoff::Borrow(const BlockRequest& request, const Want& want) {
  Claims claims(heap_);
  heap_.With(ClaimBusy, request, want, &claims);
  if (claims.empty()) return nullptr;
  const std::uint64_t fences = fences_;
  for (const Prerequisite& work : claims.front().after) {
    const Status status = request.idle || request.unfenced
                              ? Wait({work})
                              : Fence(request.caller, work);
    if (status != Status::kSuccess) return nullptr;
  }
  if (fences_ != fences) CountStall();
  Block* block = claims.front().block;
  claims.clear();
  return block;
}

Status Handoff::Settle(Breadth breadth, StreamKey asker) {
  const Status status =
      Wait(heap_.With(FindOutstanding, breadth, asker).others);
  heap_.With(Sweep, breadth, asker);
  return status;
}

Status Handoff::SettleAll() {
  const Status deferred = WaitForHeldBack();
  // A block that is kept to its stream waits for its readers, and then again.
  if (keeps_to_stream_) Settle(Breadth::kHandedOver, kIdleKey);
  heap_.With(MergeEveryCache);
  const Status settled = Settle(Breadth::kEverything, kIdleKey);
  return deferred != Status::kSuccess ? deferred : settled;
}

void Handoff::MarkAll() {
  // PyTorch's own pool does not wait here, and gives a capture new memory.
  if (keeps_to_stream_) return;
  WaitForHeldBack();
  heap_.With(MergeEveryCache);
  Prerequisites unmarked =
      heap_.With(FindOutstanding, Breadth::kEverything, kIdleKey).others;
  std::erase_if(unmarked, [](const Prerequisite& work) {
    return work.timeline->MarkLate(work.stamp) != Status::kNotSupported;
  });
  Wait(unmarked);
}

void Handoff::FillStats(CuAllocatorStats* stats) const {
  stats->fences = fences_;
  stats->waits = waits_;
  stats->stalls = stats->fences + stats->waits + stats->releases;
}

}  // namespace cucache::detail
