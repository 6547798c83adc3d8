#include "pool/exchange.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

namespace cucache::detail {
namespace {

// Stalls are tolerated at one per kStallInterval frees, in bursts of
// kStallBurst.
constexpr std::uint64_t kStallInterval = 2000;
constexpr std::uint64_t kStallBurst = 8;
// A lane with fewer stalls than this is just getting started.
constexpr std::uint64_t kStallsOfARegular = 4;

bool Follows(const Lane& lane, const Timeline& timeline, std::uint64_t stamp) {
  const auto followed = lane.follows.find(timeline.id());
  return timeline.Finished(stamp) ||
         (followed != lane.follows.end() && stamp <= followed->second);
}

}  // namespace

std::vector<Dependency> Exchange::Outstanding(const Lane* keep, bool spans) {
  std::vector<Dependency> all;
  std::unordered_map<const Timeline*, std::size_t> index;
  const auto add = [&](const std::shared_ptr<Timeline>& timeline,
                       std::uint64_t stamp) {
    if (timeline->Finished(stamp)) return;
    const auto [entry, is_new] = index.emplace(timeline.get(), all.size());
    if (is_new) all.push_back({timeline, stamp});
    all[entry->second].stamp = std::max(all[entry->second].stamp, stamp);
  };
  for (const Pending& entry : heap_.pending()) {
    for (const Dependency& work : entry.after) add(work.timeline, work.stamp);
  }
  if (!spans) return all;
  heap_.ForEachLane([&](const Lane& lane) {
    const Timeline* timeline = lane.timeline.get();
    if (&lane == keep || timeline == nullptr) return;
    // A lane that can be dropped waits for all its work, cached blocks' too.
    if (timeline->closed() ||
        (timeline->role() == Role::kRaw && lane.bytes() > 0)) {
      add(lane.timeline, timeline->now());
      return;
    }
    std::uint64_t latest = 0;
    for (const Block* span : lane.spans.List()) {
      latest = std::max(latest, span->stamp);
    }
    add(lane.timeline, latest);
  });
  return all;
}

void Exchange::Sweep(const Lane* keep, bool from_keep) {
  Heap::Litter litter;  // Destroyed after the lock is released.
  const std::lock_guard lock(heap_.lock());
  litter = heap_.Sweep(defaults_, keep, from_keep);
}

void Exchange::Collect(const Lane* keep, bool mark_defaults) {
  std::unique_lock lock(heap_.lock());
  const std::vector<Dependency> outstanding = Outstanding(keep, true);
  lock.unlock();
  for (const Dependency& work : outstanding) {
    work.timeline->Poll(mark_defaults ||
                        work.timeline->role() != Role::kDefaults);
  }
  Sweep(keep, false);
}

Status Exchange::Wait(const Dependency& work) {
  if (work.finished()) return Status::kSuccess;
  ++waits_;
  return work.timeline->Wait(work.stamp);
}

Status Exchange::Settle(const Lane* keep, bool spans) {
  std::unique_lock lock(heap_.lock());
  const std::vector<Dependency> outstanding = Outstanding(nullptr, spans);
  // A lone lane's spans have merged already, and are best left with it.
  const bool alone =
      heap_.solo() && heap_.idle().bytes() == 0 && heap_.pending().empty();
  lock.unlock();
  Status first = Status::kSuccess;
  for (const Dependency& work : outstanding) {
    const Status status = Wait(work);
    if (first == Status::kSuccess) first = status;
  }
  Sweep(keep, spans && !alone);
  return first;
}

void Exchange::MarkAll() {
  std::unique_lock lock(heap_.lock());
  const std::vector<Dependency> outstanding = Outstanding(nullptr, true);
  lock.unlock();
  for (const Dependency& work : outstanding) {
    if (work.timeline->MarkLate(work.stamp) == Status::kNotSupported)
      Wait(work);
  }
}

Block* Exchange::ClaimReady(const Job& job, bool any_zone) {
  if (heap_.policy().splits) heap_.Absorb(job.home, job.need);
  for (Lane* lane : {&job.home, &heap_.idle()}) {
    if (Block* span = heap_.FindSpan(*lane, job.need, any_zone)) {
      return heap_.Claim(*lane, span, job.need);
    }
  }
  Block* block = nullptr;
  heap_.ForEachLane([&](Lane& lane) {
    if (block != nullptr || lane.timeline == nullptr) return;
    Block* span = heap_.FindSpan(lane, job.need, any_zone);
    if (span != nullptr && Follows(job.home, *lane.timeline, span->stamp)) {
      block = heap_.Claim(lane, span, job.need);
    }
  });
  return block;
}

Pending Exchange::ClaimBusy(const Job& job, bool any_zone) {
  if (!heap_.policy().reuses) return {};
  const Need& need = job.need;
  std::list<Pending>& pending = heap_.pending();
  const auto entry =
      std::find_if(pending.begin(), pending.end(), [&](const Pending& other) {
        const Block& block = *other.block;
        return block.size >= need.size && block.Padding(need.alignment) == 0 &&
               (any_zone || block.zone == ZoneOf(need.size)) &&
               (heap_.policy().splits ||
                block.size <= heap_.LargestFor(need.size));
      });
  if (entry != pending.end()) {
    Pending claim = *entry;
    if (heap_.policy().splits && claim.block->size > need.size) {
      entry->block = heap_.arena().Split(claim.block, need.size);
    } else {
      pending.erase(entry);
    }
    return claim;
  }

  // From the lane with the most to spare, which is least likely to miss it.
  Lane* richest = nullptr;
  Block* span = nullptr;
  heap_.ForEachLane([&](Lane& lane) {
    if (richest != nullptr && lane.bytes() <= richest->bytes()) return;
    if (Block* fit = heap_.FindSpan(lane, need, any_zone)) {
      richest = &lane;
      span = fit;
    }
  });
  if (span == nullptr) return {};
  Pending claim{nullptr, {}};
  if (richest->timeline != nullptr && richest != &job.home) {
    claim.after.push_back({richest->timeline, span->stamp});
  }
  claim.block = heap_.Claim(*richest, span, need);
  return claim;
}

Status Exchange::Order(const Job& job, Dependency work) {
  if (job.need.idle) return Wait(work);
  Timeline& timeline = *work.timeline;
  const bool thread = job.actor.role() == Role::kThread;
  const bool own = &timeline == job.actor.timeline;
  if ((own && !thread) || Follows(job.home, timeline, work.stamp)) {
    return Status::kSuccess;
  }
  // Which default stream the thread uses is unknown. Both follow the legacy
  // stream, which has nothing to wait for if the mark is its own.
  StreamHandle stream = !thread ? job.actor.stream
                        : own   ? PerThreadStream()
                                : LegacyStream();
  const Status status =
      timeline.Fence(&work.stamp, job.actor.timeline->device(), stream);
  if (status == Status::kNotSupported) return Wait(work);
  if (status != Status::kSuccess) return status;
  ++fences_;
  // A record of old fences only saves new ones, so it need not be complete.
  if (job.home.follows.size() > 256) job.home.follows.clear();
  job.home.follows[timeline.id()] = work.stamp;
  return status;
}

Block* Exchange::Borrow(const Job& job, bool any_zone) {
  std::unique_lock lock(heap_.lock());
  const Pending claim = ClaimBusy(job, any_zone);
  lock.unlock();
  if (claim.block == nullptr) return nullptr;

  const std::uint64_t stalls = fences_ + waits_;
  const bool ordered = std::all_of(
      claim.after.begin(), claim.after.end(), [&](const Dependency& work) {
        return Order(job, work) == Status::kSuccess;
      });
  const std::lock_guard relock(heap_.lock());
  if (fences_ + waits_ != stalls) CountStall(job.home);
  if (ordered) return claim.block;
  heap_.pending().push_back(claim);
  return nullptr;
}

void Exchange::CountStall(Lane& lane) {
  ++lane.stalls;
  stall_debt_ -= std::min(stall_debt_, heap_.frees() - last_stall_);
  stall_debt_ += kStallInterval;
  last_stall_ = heap_.frees();
  if (stall_debt_ > kStallBurst * kStallInterval) {
    stall_debt_ = 0;
    crowding_ += 1 + crowding_ / 2;
  }
}

std::size_t Exchange::Crowding() {
  if (crowding_ == 1) return 1;
  std::size_t regulars = 0;
  heap_.ForEachLane([&](const Lane& lane) {
    const bool gone = (lane.thread && lane.thread->exited) ||
                      (lane.timeline && lane.timeline->closed());
    regulars += !gone && lane.stalls >= kStallsOfARegular;
  });
  // Each may need two shares, as streams' fragments do not merge.
  return crowding_ = std::min(crowding_, 2 * regulars + 1);
}

}  // namespace cucache::detail
