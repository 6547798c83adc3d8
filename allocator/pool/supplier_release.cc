// What a supplier gives back to the driver, and when.
#include <algorithm>

#include "order/capture_gate.h"
#include "pool/supplier.h"

namespace cucache::detail {
namespace {

// Remapping ahead of the factor stops after this many times the peak in use.
constexpr std::size_t kRemapBudget = 4;

}  // namespace

void Supplier::Remap(const Job& job) {
  std::unique_lock lock(heap_.lock());
  // With several streams, free memory is what spares them fences.
  if (!heap_.solo()) return;
  const std::size_t peak = Peak(job.need);
  const std::size_t halfway = (peak + Allowance(job.need)) / 2;
  const Growth growth = source_->Plan(job.need, job.home, 0);
  const std::size_t before = heap_.held();
  const std::size_t excess =
      Minus(before + growth.bytes, std::max(halfway, heap_.peak_held()));
  lock.unlock();
  // Small steps are left alone: the holes would scatter long-lived blocks.
  if (excess < peak / 50 || remapped_ > kRemapBudget * peak) return;
  Release(excess, reservation_, nullptr, growth);
  lock.lock();
  remapped_ += before - heap_.held();
}

Block* Supplier::Refit(const Job& job) {
  std::unique_lock lock(heap_.lock());
  const Block* span = job.home.spans.FindBest(
      ZoneOf(job.need.size), job.need.size, job.need.alignment);
  const bool refused = span != nullptr &&
                       heap_.Oversized(span, job.need.size, job.need.alignment);
  // As for Remap, and a reservation is there to be cut.
  const bool applies = heap_.solo() && reservation_ == 0;
  const std::size_t headroom = Minus(capacity_, Peak(job.need));
  heap_.policy().most_left_over =
      applies ? std::max(headroom / 3, kModestSegment) : kEverything;
  lock.unlock();
  const bool stuck = refused && Release(1, 0, nullptr) != Status::kSuccess;
  return stuck ? Reuse(job, true) : nullptr;
}

void Supplier::MakeRoom(const Job& job) {
  if (heap_.policy().splits) {
    Release(kEverything, reservation_, &job.home);
    return;
  }
  // Whole blocks: first those that have left the caches, then by size x age.
  Release(kEverything, 0, &job.home);
  const std::size_t excess = Excess(job);
  if (excess == 0) return;
  {
    const std::lock_guard lock(heap_.lock());
    heap_.Evict(excess);
  }
  Release(kEverything, 0, &job.home);
  if (Excess(job) == 0) return;
  // An aligned block and its padding are released only when both are idle.
  exchange_.Settle(&job.home, true);
  Release(kEverything, 0, &job.home);
}

Status Supplier::ReleaseClaimed(const Pending& claim) {
  for (const Dependency& work : claim.after) {
    const Status status = exchange_.Wait(work);
    if (status != Status::kSuccess) return status;
  }
  const CaptureGate::Pass pass;
  if (!pass) return Status::kCaptureUnsupported;
  const Status status =
      CheckDeviceNotCapturing(context_.driver, context_.device);
  return status == Status::kSuccess ? source_->Release(claim.block) : status;
}

Status Supplier::Release(std::size_t enough, std::size_t floor, Lane* home,
                         const Growth& planned) {
  if (!CaptureGate::Pass()) return Status::kCaptureUnsupported;
  std::list<Pending> claims;
  std::unique_lock lock(heap_.lock());
  std::size_t most = Minus(heap_.held(), floor);
  bool from_others = false;
  heap_.ForEachLane([&](Lane& lane) {
    const std::vector<Block*> spans =
        lane.spans.List(source_->smallest_release());
    for (auto span = spans.rbegin(); span != spans.rend() && enough > 0;
         ++span) {
      if ((*span)->end() == planned.at ||
          (*span)->address == planned.at + planned.bytes) {
        continue;
      }
      const std::uint64_t stamp = (*span)->stamp;
      Block* block = source_->ClaimReleasable(lane, *span, enough, most);
      if (block == nullptr) continue;
      enough = Minus(enough, block->size);
      most = Minus(most, DriverFootprint(block->size));
      Pending& claim = claims.emplace_back(Pending{block, {}});
      if (lane.timeline == nullptr) continue;
      claim.after.push_back({lane.timeline, stamp});
      from_others |= &lane != home;
    }
  });
  if (home != nullptr && from_others) exchange_.CountStall(*home);
  lock.unlock();
  if (claims.empty()) return Status::kSuccess;

  Status status = Status::kSuccess;
  while (status == Status::kSuccess && !claims.empty()) {
    status = ReleaseClaimed(claims.front());
    if (status == Status::kSuccess) claims.pop_front();
  }
  lock.lock();
  heap_.pending().splice(heap_.pending().end(), claims);
  lock.unlock();
  return status;
}

std::size_t Supplier::Trim(std::size_t floor) {
  const std::lock_guard turn(mutex_);
  reservation_ = std::min(reservation_, floor);
  std::unique_lock lock(heap_.lock());
  const std::size_t before = heap_.held();
  if (before <= floor) return 0;
  heap_.MergeCaches();
  lock.unlock();
  const Status settled = exchange_.Settle(nullptr, true);
  const Status released = Release(kEverything, floor, nullptr);
  if (IsFailure(settled))
    context_.driver.Check(settled, "wait for freed memory");
  if (IsFailure(released)) context_.driver.Check(released, "release memory");
  lock.lock();
  return before - heap_.held();
}

Status Supplier::ReleaseAll() {
  const std::lock_guard turn(mutex_);
  {
    const std::lock_guard lock(heap_.lock());
    heap_.MergeCaches();
  }
  // Streams of other devices may have been using the memory too.
  const auto wait = [&] {
    const Status status = exchange_.Settle(nullptr, true);
    if (status != Status::kSuccess) return status;
    return timelines_.whole->Wait(timelines_.whole->now());
  };
  Status status = wait();
  if (IsFailure(status)) status = wait();
  if (status == Status::kSuccess) {
    const CaptureGate::Pass pass;
    if (!pass) return Status::kCaptureUnsupported;
    source_->ReleaseAll();
    reserved_ = false;
    std::list<Pending> litter;
    const std::lock_guard lock(heap_.lock());
    litter.swap(heap_.pending());
    heap_.Clear();
  }
  return status;
}

}  // namespace cucache::detail
