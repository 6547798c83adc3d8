#include "pool/pool.h"

#include <bit>

#include "base/messages.h"
#include "order/capture_gate.h"

namespace cucache::detail {
namespace {

DeviceInfo InfoOf(const SourceSettings& settings) {
  DeviceInfo info;
  settings.driver.Check(settings.driver.GetDeviceInfo(settings.device, &info),
                        "query the device");
  return info;
}

std::size_t DeviceBytes(const SourceSettings& settings) {
  return settings.kind == MemoryKind::kDevice ? InfoOf(settings).total_bytes
                                              : kUnlimited;
}

// The largest request whose DriverFootprint is at most `room`.
std::size_t LargestWithin(std::size_t room) {
  return room >= tuning::kPage
             ? RoundDown(room, tuning::kPage)
             : std::min(RoundDown(room, DriverFootprint(1)), tuning::kPage / 2);
}

}  // namespace

BlockRequest Padded(BlockRequest request) {
  request.size += request.alignment - kMinAlignment;
  request.shape = {request.size};
  return request;
}

Pool::Pool(const SourceSettings& settings, const CuAllocatorOptions& options,
           const DeviceTimelines& timelines,
           std::unique_ptr<MemorySource> source)
    : settings_(settings),
      source_(std::move(source)),
      policy_(PolicyFor(options, settings.kind, source_->kind())),
      heap_(policy_, BudgetFor(options, settings.kind, DeviceBytes(settings)),
            timelines),
      handoff_(heap_, policy_, timelines.whole) {}

void* Pool::Take(const BlockRequest& request) {
  std::optional<Breadth> due;
  void* pointer = heap_.Take(request, &due);
  if (!due) return pointer;
  // If another thread is at it, this one need not wait.
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
    Collect(request, *due);
  } else {
    handoff_.CountCollision();
  }
  return heap_.Take(request, nullptr);
}

void* Pool::Supply(const BlockRequest& request) {
  // Nothing is given back for what can never fit.
  if (!CouldEverSupply(request.size)) return nullptr;
  const std::lock_guard lock(mutex_);
  if (const Accounts accounts = heap_.accounts(); accounts.over_limit()) {
    ReleaseAboveLimit();
    if (accounts.in_use + request.size > accounts.budget.limit()) {
      return nullptr;
    }
  }
  Block* block = Refill(request);
  return block != nullptr ? heap_.Lend(block, request) : nullptr;
}

void Pool::CheckContext() const {
  settings_.driver.Check(settings_.driver.CheckContext(), "allocate memory");
}

// A block that was a whole segment can be freed behind the pool's back, which
// shows when the driver gives out its addresses again.
void Pool::DropStale(Holdings& held, Range fresh) {
  const auto& regions = held.arena().regions();
  for (auto next = regions.lower_bound(fresh.end()); next != regions.begin();) {
    Block* block = std::prev(next)->second.first;
    if (block->address + block->region <= fresh.address) return;
    if (!block->live() || !Arena::IsWholeRegion(block)) return;
    if (block->address != fresh.address) source_->ForgetSegment(block->address);
    held.users.erase(block);
    held.inventory.Reclaim(block);
    held.inventory.CountReturned(*held.inventory.Withdraw(block));
    held.arena().RemoveRegion(block);
  }
}

Block* Pool::Grow(const Growth& growth, const BlockRequest& request,
                  Shape shape, const Want& want, bool* ran_out) {
  const Accounts accounts = heap_.accounts();
  *ran_out = growth.bytes > Minus(accounts.budget.limit(), accounts.held);
  if (*ran_out) return nullptr;
  // During a capture, what the driver gives could not be given back.
  heap_.With([](Holdings& held) { held.arena().ExpectRegion(); });
  Obtained got;
  const Status status = source_->Obtain(growth, shape, &got);
  if (status == Status::kOutOfMemory) {
    *ran_out = driver_ran_out_ = true;
    heap_.With([&](Holdings& held) {
      held.inventory.Rebudget(
          [&](Budget& budget) { budget.CountRefusal(accounts.held); });
    });
    return nullptr;
  }
  settings_.driver.Check(status, "allocate memory");

  bool entered = false;
  try {
    Block* block = heap_.With([&](Holdings& held) -> Block* {
      if (unseen_frees_possible) DropStale(held, got.memory);
      // What is left over is the stream's, since a lane merges only its own
      // spans. Others may have it with no CUDA call while it is untouched.
      Lane& lane = request.graphs ? held.lanes.idle() : held.HomeOf(request);
      Block* span = Enter(held, got, growth.zone, lane);
      entered = true;
      if (want.size == 0) return nullptr;
      Block* joined = got.chunk_size != 0 ? held.UsableBy(request).ClaimJoined(
                                                held.arena(), want)
                                          : nullptr;
      return joined != nullptr || !span->Fits(want.size, want.alignment)
                 ? joined
                 : held.inventory.Claim(lane, span, want);
    });
    handoff_.CountGrowth();
    return block;
  } catch (...) {
    if (!entered) source_->Return(got.memory);
    throw;
  }
}

Block* Pool::AfterLastResort(Block* block, Status settled, Status released) {
  ++retries_;
  if (block == nullptr) {
    releaser_.Check(settled, "wait for freed memory");
    releaser_.Check(released, "release unused memory");
  }
  const auto lower = [](Holdings& held) {
    return held.inventory.Rebudget(std::mem_fn(&Budget::LowerFactor));
  };
  if ((block == nullptr || driver_ran_out_) && heap_.With(lower)) {
    try {
      Warn(std::string(Name(kind())) + " memory ran short on device " +
           std::to_string(device()) +
           "; released the cache and lowered memory_factor to " +
           FormatNumber(tuning::kLoweredFactor, 1));
    } catch (const std::bad_alloc&) {
      return block;  // The block matters more than the warning.
    }
  }
  return block;
}

Status Pool::WaitForHeldBack() {
  const Status status = handoff_.WaitForHeldBack();
  if (status == Status::kSuccess) AfterWaitInFree();
  return status;
}

void Pool::OweRelease(std::size_t size, std::size_t excess) {
  // Deferred frees may hold back that much, however small the pool.
  if (excess <= tuning::kLeastHeldBack) return;
  owed_for_ = std::max(owed_for_.load(), size);
  if (policy_.stitches) return;  // Only views are owed, and they can wait.
  heap_.With([](Holdings& held) { held.wait_is_wanted = true; });
}

void Pool::AfterWaitInFree() {
  if (owed_for_.load(std::memory_order_relaxed) == 0) return;
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
    heap_.With(SweepWaiting);
    ReleaseLate(owed_for_.exchange(0));
  }
}

bool Pool::CouldEverSupply(std::size_t size) {
  return size <= heap_.accounts().budget.capacity();
}

std::size_t Pool::Available(std::size_t size, std::size_t others, bool scoped) {
  std::size_t available = kMaxRequest;
  if (kind() == MemoryKind::kDevice) {
    std::size_t total = 0;
    settings_.driver.Check(
        settings_.driver.MemoryInfo(device(), &available, &total),
        "query the device's free memory");
  }
  const std::lock_guard lock(mutex_);
  std::size_t releasable = 0;
  const std::size_t unused = LargestUnused(size, scoped, &releasable);
  const Accounts accounts = heap_.accounts();
  const std::size_t limit = accounts.budget.limit();
  const std::size_t room = std::min(available + others + releasable,
                                    Minus(limit, accounts.held - releasable));
  return std::min({std::max(unused, LargestWithin(room)),
                   Minus(limit, accounts.in_use), accounts.budget.capacity()});
}

std::size_t Pool::Releasable() {
  return heap_.With(Survey, 0, false, false).releasable;
}

std::size_t Pool::PitchAlignment() {
  if (const std::size_t known = known_pitch_alignment()) return known;
  const std::lock_guard lock(mutex_);
  if (const std::size_t known = known_pitch_alignment()) return known;

  // The probe ends in cudaFree, which no capture may meet, and which is a
  // stall.
  std::size_t pitch = 0;
  if (const CaptureGate::Pass pass(device());
      pass && !policy_.overlaps &&
      CheckDeviceNotCapturing(settings_.driver, device()) == Status::kSuccess) {
    const Status status = source_->ProbePitch(&pitch);
    if (status == Status::kOutOfMemory) {
      pitch = 0;
    } else {
      settings_.driver.Check(status, "probe the device's pitch");
    }
  }
  if (!std::has_single_bit(pitch)) {
    pitch = std::bit_ceil(InfoOf(settings_).texture_alignment);
  }
  return pitch_alignment_ = pitch;
}

std::size_t Pool::ReleaseDownTo(std::size_t floor) {
  const std::size_t before = heap_.With([&](Holdings& held) {
    held.inventory.Rebudget([&](Budget& budget) { budget.KeepAtMost(floor); });
    return held.accounts().held;
  });
  if (before <= floor) return 0;
  const Status settled = handoff_.SettleAll();
  const Status released = releaser_.Release({.floor = floor});
  releaser_.UnmapSpentViews(kUnlimited, true);
  releaser_.Check(settled, "wait for freed memory");
  releaser_.Check(released, "release memory");
  return before - heap_.accounts().held;
}

std::size_t Pool::Trim(std::size_t floor) {
  const std::lock_guard lock(mutex_);
  const std::size_t bytes = ReleaseDownTo(floor);
  heap_.With([](Holdings& held) { held.inventory.ForgetPeak(); });
  handoff_.ForgetStalls();
  return bytes;
}

std::size_t Pool::GiveBackUnused() {
  const std::lock_guard lock(mutex_);
  return ReleaseDownTo(0);
}

void Pool::ReleaseAboveLimit() {
  const Accounts accounts = heap_.With([](Holdings& held) {
    MergeEveryCache(held);
    return held.accounts();
  });
  releaser_.Release({.enough = Minus(accounts.held, accounts.budget.limit())});
}

void Pool::SetLimit(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const bool over = heap_.With([&](Holdings& held) {
    held.inventory.Rebudget([&](Budget& budget) {
      budget.SetLimit(bytes != 0 ? bytes : kUnlimited, held.accounts().held);
    });
    held.lanes.UnpublishAll();
    return held.accounts().over_limit();
  });
  if (!over) return;
  handoff_.SettleAll();
  ReleaseAboveLimit();
}

bool Pool::empty() {
  return heap_.With(
      [](Holdings& held) { return held.arena().regions().empty(); });
}

Status Pool::Reset(Memory memory) {
  const std::lock_guard lock(mutex_);
  if (empty()) return Status::kSuccess;
  const CaptureGate::Pass pass(settings_.held_up());
  if (memory == Memory::kDestroyed) {
    source_->ForgetSegments();
  } else if (!pass) {
    return Status::kCaptureUnsupported;
  }
  releaser_.ReleaseAll();
  return Status::kSuccess;
}

void Pool::BeforeScopeOpens(const std::shared_ptr<GraphMemory>& graph) {
  const std::lock_guard lock(mutex_);
  handoff_.MarkAll();
  const Prerequisites before = heap_.With(
      [&](Holdings& held) { return held.graphs.WorkBefore(*graph); });
  for (const Prerequisite& work : before) work.timeline->Poll(true);
  handoff_.Wait(before);
  heap_.With([&](Holdings& held) { held.graphs.Open(held.arena(), graph); });
}

CuAllocatorStats Pool::Stats() {
  CuAllocatorStats stats;
  stats.device = device();
  stats.kind = kind();
  stats.retries = retries_;
  heap_.With(FillHeapStats, &stats);
  source_->FillStats(&stats);
  handoff_.FillStats(&stats);
  return stats;
}

void Pool::SelfCheck() {
  const std::lock_guard lock(mutex_);
  heap_.With(CheckHeap);
}

}  // namespace cucache::detail
