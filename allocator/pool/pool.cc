#include "pool/pool.h"

#include <bit>

#include "order/capture_gate.h"

namespace cucache::detail {
namespace {

std::unique_ptr<MemorySource> MakeSource(const SourceSettings& settings,
                                         const CuAllocatorOptions& options) {
  switch (SourceFor(options, settings.kind)) {
    case Source::kMapped:
      return MakeMappedSource(settings);
    case Source::kDirect:
      return MakeDirectSource(settings, !options.cache_memory);
    default:
      return MakeSegmentSource(settings);
  }
}

DeviceInfo InfoOf(const SourceSettings& settings) {
  DeviceInfo info;
  settings.driver.Check(settings.driver.GetDeviceInfo(settings.device, &info),
                        "query the device");
  return info;
}

Accounts FirstAccounts(const SourceSettings& settings,
                       const CuAllocatorOptions& options) {
  Accounts accounts;
  accounts.factor = options.memory_factor;
  if (settings.kind == MemoryKind::kDevice) {
    accounts.device = InfoOf(settings).total_bytes;
    if (options.cache_memory) {
      accounts.reservation = options.initial_reservation;
    }
  }
  if (const std::size_t limit = LimitOf(options, settings.kind)) {
    accounts.limit = limit;
  }
  if (settings.kind == MemoryKind::kDevice && options.limit_share != 0) {
    accounts.limit =
        std::min(accounts.limit, Scale(accounts.device, options.limit_share));
  }
  return accounts;
}

}  // namespace

Pool::Pool(const SourceSettings& settings, const CuAllocatorOptions& options,
           const DeviceTimelines& timelines)
    : Pool(settings, options, timelines, MakeSource(settings, options)) {}

Pool::Pool(const SourceSettings& settings, const CuAllocatorOptions& options,
           const DeviceTimelines& timelines,
           std::unique_ptr<MemorySource> source)
    : heap_(PolicyFor(options, settings.kind, source->kind()),
            FirstAccounts(settings, options), timelines),
      settings_(settings),
      source_(std::move(source)) {}

void* Pool::Take(const BlockRequest& request) {
  if (heap_.MustCollect(request.asker())) {
    // If another thread is at it, this one need not wait.
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      handoff_.Collect(request, heap_.BreadthDue(request.asker()));
    } else {
      handoff_.CountCollision();
    }
  }
  return heap_.Take(request);
}

void* Pool::Supply(const BlockRequest& request) {
  // Nothing is given back for what can never fit.
  if (!CouldEverSupply(request.size)) return nullptr;
  const std::lock_guard lock(mutex_);
  Block* block = refill_.Supply(request);
  return block != nullptr ? heap_.Lend(block, request) : nullptr;
}

bool Pool::CouldEverSupply(std::size_t size) const {
  return size <= heap_.accounts().capacity();
}

bool Pool::CouldSupply(std::size_t size, std::size_t others, bool scoped) {
  if (!CouldEverSupply(size)) return false;
  std::size_t available = kMaxRequest;
  if (kind() == MemoryKind::kDevice) {
    std::size_t total = 0;
    settings_.driver.Check(
        settings_.driver.MemoryInfo(device(), &available, &total),
        "query the device's free memory");
  }
  const std::lock_guard lock(mutex_);
  const Unused unused = heap_.Survey(size, CaptureGate::IsShut(), scoped);
  const Accounts accounts = heap_.accounts();
  if (accounts.in_use + size > accounts.limit) return false;
  const std::size_t room =
      std::min(available + others + unused.releasable,
               Minus(accounts.limit, accounts.held - unused.releasable));
  return unused.fits || DriverFootprint(size) <= room;
}

std::size_t Pool::PitchAlignment() {
  if (const std::size_t known = known_pitch_alignment()) return known;
  const std::lock_guard lock(mutex_);
  if (const std::size_t known = known_pitch_alignment()) return known;

  // The probe ends in cudaFree, which no capture may meet, and which is a
  // stall.
  std::size_t pitch = 0;
  if (const CaptureGate::Pass pass;
      pass && !heap_.policy().overlaps &&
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

std::size_t Pool::Trim(std::size_t floor) {
  const std::lock_guard lock(mutex_);
  const std::size_t bytes = refill_.Trim(floor);
  heap_.ForgetPeak();
  handoff_.ForgetStalls();
  return bytes;
}

std::size_t Pool::GiveBackUnused() {
  const std::lock_guard lock(mutex_);
  return refill_.Trim(0);
}

void Pool::SetLimit(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  heap_.SetLimit(bytes != 0 ? bytes : kUnlimited);
  if (bytes == 0 || heap_.accounts().held <= bytes) return;
  heap_.MergeCaches();
  handoff_.Settle(Breadth::kEverything);
  refill_.ShrinkToLimit();
}

void Pool::AfterDeviceWait() {
  // A refill may be waiting for a device that waits for this thread. The next
  // one sweeps anyway.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock) heap_.Sweep(Breadth::kHandedOver, kDefaultsKey);
}

Status Pool::Reset() {
  const std::lock_guard lock(mutex_);
  return heap_.empty() ? Status::kSuccess : refill_.ReleaseAll();
}

void Pool::BeforeScopeOpens(const std::shared_ptr<GraphMemory>& graph) {
  const std::lock_guard lock(mutex_);
  handoff_.MarkAll();
  for (const Dependency& work : heap_.WorkBefore(*graph)) {
    work.timeline->Poll(true);
    handoff_.Wait(work);
  }
  heap_.OpenGraph(graph);
}

CuAllocatorStats Pool::Stats() const {
  CuAllocatorStats stats;
  stats.device = device();
  stats.kind = kind();
  heap_.FillStats(&stats);
  source_->FillStats(&stats);
  handoff_.FillStats(&stats);
  return stats;
}

void Pool::SelfCheck() {
  const std::lock_guard lock(mutex_);
  heap_.SelfCheck();
}

}  // namespace cucache::detail
