#include "pool/handoff.h"

#include <utility>

namespace cucache::detail {
namespace {

void Ask(const Dependencies& dependencies) {
  for (const Dependency& work : dependencies) work.timeline->Poll(true);
}

}  // namespace

bool Handoff::TakeTurn(StreamKey asker) {
  const std::uint64_t now = heap_.calls();
  if (collided_.exchange(false)) turns_.Collided(now);
  if (std::exchange(whose_turn_, asker) != asker) {
    turns_.Changed(now);
    passed_before_last_turn_ =
        std::exchange(passed_before_turn_, heap_.passed_between_threads());
  }
  return turns_.ShareOneArena(now);
}

void Handoff::ResumeRawMarks(const Dependencies& wanted) {
  constexpr std::int64_t kMost = INT64_MAX / tuning::kRawMarksGrowth;
  for (const Dependency& work : wanted) {
    if (work.timeline->role() != Role::kRaw) continue;
    if (raw_marks_left_ <= 0) {
      raw_marks_ = std::min(raw_marks_, kMost) * tuning::kRawMarksGrowth;
    }
    raw_marks_left_ = raw_marks_;
  }
}

bool Handoff::Collect(const BlockRequest& request, Breadth breadth) {
  const StreamKey asker = request.asker();
  const Outstanding outstanding =
      heap_.FindOutstanding(breadth, asker, request.size);
  if (outstanding.nothing) return false;
  Ask(outstanding.others);
  ResumeRawMarks(outstanding.others);
  for (const Dependency& work : outstanding.overdue) Wait(work);
  if (TakeTurn(asker) && !request.idle && heap_.policy().splits &&
      ReadyToAdopt(request.caller, outstanding)) {
    heap_.Adopt(request.caller, breadth, outstanding.others);
  } else {
    heap_.Sweep(breadth, asker);
  }
  return true;
}

bool Handoff::ReadyToAdopt(const Caller& caller,
                           const Outstanding& outstanding) {
  // Threads that pass blocks to each other have ordered their streams already,
  // so a fence between them holds up nothing new, and lets them share it all.
  if (caller.role() == Role::kThread && !heap_.policy().overlaps &&
      heap_.passed_between_threads() != passed_before_last_turn_) {
    for (const Dependency& work : outstanding.others) {
      if (work.timeline.get() == caller.timeline) Fence(caller, work);
    }
  }
  // Whatever merges with a busy stream's spans is busy too. So such a stream
  // takes over memory only when it has run out, and not in passing.
  if (IsDefault(caller.key) || !AllFinished(outstanding.others)) return true;
  Ask(outstanding.own);
  return AllFinished(outstanding.own);
}

Status Handoff::Wait(const Dependency& work) {
  if (work.finished()) return Status::kSuccess;
  ++waits_;
  CountStall();
  return work.timeline->Wait(work.stamp);
}

Status Handoff::Fence(const Caller& caller, Dependency work) {
  if (heap_.Follows(caller, work)) return Status::kSuccess;
  // Which default stream a thread uses is unknown. Both follow the legacy
  // stream, which has nothing to wait for if the mark is its own.
  StreamHandle stream = caller.role() != Role::kThread ? caller.handle
                        : work.timeline.get() == caller.timeline
                            ? PerThreadStream()
                            : LegacyStream();
  const Status status =
      work.timeline->Fence(&work.stamp, caller.device, stream);
  if (status == Status::kNotSupported) return Wait(work);
  if (status != Status::kSuccess) return status;
  ++fences_;
  heap_.CountFence(caller, work);
  return status;
}

Block* Handoff::Borrow(const BlockRequest& request, Reach reach) {
  const Caller& caller = request.caller;
  const Pending claim = heap_.ClaimBusy(request, reach);
  if (claim.block == nullptr) return nullptr;
  const std::uint64_t fences = fences_;
  for (const Dependency& work : claim.after) {
    if ((request.idle ? Wait(work) : Fence(caller, work)) != Status::kSuccess) {
      heap_.Unclaim({claim});
      return nullptr;
    }
  }
  if (fences_ != fences) CountStall();
  if (!heap_.policy().splits || claim.block->size == request.size) {
    return claim.block;
  }
  // The surplus gets the caller's stamp, which must come after the fence.
  if (caller.role() == Role::kRaw) caller.timeline->MarkRaw(caller.handle);
  return heap_.KeepSurplus(claim.block, request);
}

Status Handoff::Settle(Breadth breadth, StreamKey asker) {
  Status first = Status::kSuccess;
  for (const Dependency& work : heap_.FindOutstanding(breadth, asker).others) {
    const Status status = Wait(work);
    if (first == Status::kSuccess) first = status;
  }
  heap_.Sweep(breadth, asker);
  return first;
}

void Handoff::MarkAll() {
  heap_.MergeCaches();
  for (const Dependency& work :
       heap_.FindOutstanding(Breadth::kEverything, kIdleKey).others) {
    if (work.timeline->MarkLate(work.stamp) == Status::kNotSupported) {
      Wait(work);
    }
  }
}

void Handoff::FillStats(CuAllocatorStats* stats) const {
  stats->fences = fences_;
  stats->waits = waits_;
  stats->stalls = stats->fences + stats->waits + stats->releases;
}

}  // namespace cucache::detail
