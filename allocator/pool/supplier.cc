// How a supplier finds memory. What it gives back is in supplier_release.cc.
#include "pool/supplier.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/messages.h"
#include "cucache/error.h"

namespace cucache::detail {
namespace {

constexpr double kLoweredFactor = 1.1;

std::unique_ptr<MemorySource> MakeSource(const SourceContext& context,
                                         const CuAllocatorOptions& options) {
  if (!context.heap.policy().splits) {
    return MakeDirectSource(context, !options.cache_memory);
  }
  if (options.source == Source::kMapped &&
      context.kind == MemoryKind::kDevice) {
    return MakeMappedSource(context);
  }
  return MakeSegmentSource(context);
}

// The request with room to be aligned wherever the driver puts it.
Need Padded(Need need) {
  need.size += need.alignment - kMinAlignment;
  need.row_bytes = need.size;
  need.rows = 1;
  return need;
}

}  // namespace

std::size_t LimitOf(const CuAllocatorOptions& options, MemoryKind kind) {
  return kind == MemoryKind::kDevice   ? options.limit
         : kind == MemoryKind::kPinned ? options.pinned_limit
                                       : options.managed_limit;
}

Supplier::Supplier(const SourceContext& context,
                   const CuAllocatorOptions& options,
                   const DeviceTimelines& timelines)
    : context_(context),
      heap_(context.heap),
      timelines_(timelines),
      limit_(LimitOf(options, context.kind) != 0
                 ? LimitOf(options, context.kind)
                 : kEverything),
      exchange_(heap_, *timelines.defaults),
      source_(MakeSource(context, options)),
      capacity_(limit_),
      reservation_(context.kind == MemoryKind::kDevice && heap_.policy().splits
                       ? options.initial_reservation
                       : 0) {
  if (context.kind != MemoryKind::kDevice) return;
  DeviceInfo info;
  context.driver.Check(context.driver.GetDeviceInfo(context.device, &info),
                       "query the device");
  capacity_ = std::min(capacity_, info.total_bytes);
}

Block* Supplier::Supply(const Need& need, const Actor& actor) {
  // Nothing is given back for what can never fit.
  if (!CouldEverSupply(need)) return nullptr;
  context_.driver.Check(context_.driver.CheckContext(), "allocate memory");

  std::unique_lock lock(heap_.lock());
  const Job job{need, actor, need.idle ? heap_.idle() : heap_.LaneOf(actor)};
  lock.unlock();

  if (!reserved_) Reserve(job);
  // A reservation is one region, which small requests must share.
  const bool any_zone = reservation_ > 0;
  if (Block* block = Reuse(job, any_zone)) return block;
  if (source_->releases_parts()) {
    Remap(job);
  } else if (heap_.policy().splits && context_.kind == MemoryKind::kDevice) {
    if (Block* block = Refit(job)) return block;
  }
  if (Excess(job) > 0) {
    if (Block* block = exchange_.Borrow(job, any_zone)) return block;
    // Pending blocks merge only once they have finished.
    lock.lock();
    const bool pending = !heap_.pending().empty();
    if (pending) exchange_.CountStall(job.home);
    lock.unlock();
    if (pending) {
      exchange_.Settle(&job.home, false);
      if (Block* block = Reuse(job, any_zone)) return block;
    }
    MakeRoom(job);
  }
  if (Block* block = Grow(job, false)) return block;
  return Exhausted(job);
}

void Supplier::Reserve(const Job& job) {
  Status status = Status::kSuccess;
  if (reservation_ > 0) {
    Need need;
    need.size = RoundUp(reservation_, kPage);
    if (need.size > limit_) need.size = limit_ / kPage * kPage;
    reservation_ = need.size;
    if (need.size > 0) {
      std::unique_lock lock(heap_.lock());
      const Growth growth = source_->Plan(need, job.home, 0);
      lock.unlock();
      Block* fresh = nullptr;
      status = source_->Grow(need, growth, &fresh);
      lock.lock();
      if (fresh != nullptr) heap_.arena().Merge(heap_.idle().spans, fresh, 0);
    }
  }
  if (status == Status::kOutOfMemory) {
    Warn("the initial reservation of " + FormatBytes(reservation_) +
         " does not fit on device " + std::to_string(context_.device) +
         "; growing on demand instead");
    reservation_ = 0;
  } else {
    context_.driver.Check(status, "make the initial reservation");
  }
  reserved_ = true;
}

Block* Supplier::Reuse(const Job& job, bool any_zone) {
  std::unique_lock lock(heap_.lock());
  if (heap_.policy().splits) {
    heap_.MergeCaches();
  } else {
    heap_.Offer(job.need);
  }
  if (Block* block = exchange_.ClaimReady(job, any_zone)) return block;
  const std::size_t own_lanes = &job.home != &heap_.idle();
  if (heap_.lane_count() == own_lanes && heap_.pending().empty())
    return nullptr;
  lock.unlock();
  exchange_.Collect(&job.home, job.need.idle);
  lock.lock();
  return exchange_.ClaimReady(job, any_zone);
}

std::size_t Supplier::Peak(const Need& need) const {
  return std::max(heap_.peak_in_use(), heap_.in_use() + need.size);
}

std::size_t Supplier::Room(const Need& need) {
  const std::size_t allowance = Allowance(need);
  std::size_t to_factor = Minus(allowance, heap_.held());
  // If the factor must be passed anyway, exact segments would only add to the
  // waste that has brought the pool there.
  if (to_factor < DriverFootprint(need.size)) {
    to_factor = std::min(allowance - Peak(need), kModestSegment);
  }
  // Steps shrink as the device fills, since their unused ends are what fails.
  // Sizes repeat, so such a step takes a whole number of blocks of this one.
  const std::size_t blocks = Minus(capacity_, heap_.held()) / 8 / need.size;
  const std::size_t to_full = RoundUp(blocks * need.size, kPage);
  // A larger segment would only be exchanged again.
  const std::size_t to_refit =
      need.size + std::min(heap_.policy().most_left_over, kMaxRequest);
  return std::min(std::max(std::min({to_factor, to_full, to_refit}), kPage),
                  Minus(limit_, heap_.held()));
}

std::size_t Supplier::Allowance(const Need& need) {
  const std::size_t peak = Peak(need);
  const std::size_t streams = heap_.policy().splits ? exchange_.Crowding() : 1;
  const double bytes = static_cast<double>(peak) *
                       heap_.policy().memory_factor *
                       static_cast<double>(streams);
  return std::max(static_cast<std::size_t>(std::min(bytes, 0x1p62)),
                  reservation_);
}

std::size_t Supplier::Excess(const Job& job) {
  const std::lock_guard lock(heap_.lock());
  const std::size_t least = source_->Plan(job.need, job.home, 0).bytes;
  // The factor is on what was asked of the driver; the limit counts its
  // rounding.
  const std::size_t asked = heap_.policy().splits ? least : job.need.size;
  return std::max(Minus(heap_.obtained() + asked, Allowance(job.need)),
                  Minus(heap_.held() + least, limit_));
}

Block* Supplier::Grow(const Job& job, bool frugal) {
  // The driver's large allocations start on a page, so padding is the
  // exception.
  bool padded = job.need.alignment > kPage ||
                (!heap_.policy().splits && job.need.rows == 1 &&
                 job.need.size <= kMiB && job.need.alignment > kMinAlignment);
  for (;; padded = true) {
    const Need need = padded ? Padded(job.need) : job.need;
    std::unique_lock lock(heap_.lock());
    const std::size_t to_limit = Minus(limit_, heap_.held());
    const Growth growth = source_->Plan(
        need, job.home, frugal ? 0 : exchange_.StepFor(job.home, Room(need)));
    lock.unlock();
    if (growth.bytes > to_limit) return nullptr;

    Block* fresh = nullptr;
    const Status status = source_->Grow(need, growth, &fresh);
    if (status == Status::kOutOfMemory) {
      driver_ran_out_ = true;
      return nullptr;
    }
    context_.driver.Check(status, "allocate memory");

    // What is left over is idle, unless there is no one else to want it: a lane
    // merges only its own spans.
    lock.lock();
    const bool share = !heap_.solo() && !exchange_.crowded() &&
                       fresh->Fits(job.need.size, job.need.alignment);
    Lane& lane = share ? heap_.idle() : job.home;
    Block* span = heap_.arena().Merge(lane.spans, fresh, 0);
    if (span->Fits(job.need.size, job.need.alignment)) {
      return heap_.Claim(lane, span, job.need);
    }
  }
}

Block* Supplier::Exhausted(const Job& job) {
  {
    const std::lock_guard lock(heap_.lock());
    heap_.MergeCaches();
  }
  Block* block = exchange_.Borrow(job, false);
  if (block == nullptr) {
    // Once every stream has finished, all free memory merges.
    const Status settled = exchange_.Settle(&job.home, true);
    block = Reuse(job, false);
    if (block == nullptr) {
      const Status released = Release(kEverything, 0, nullptr);
      block = Grow(job, true);
      if (block == nullptr) block = Reuse(job, true);
      if (block == nullptr && IsFailure(settled)) {
        context_.driver.Check(settled, "wait for freed memory");
      }
      if (block == nullptr && IsFailure(released)) {
        context_.driver.Check(released, "release unused memory");
      }
    }
  }
  if (block == nullptr || driver_ran_out_) LowerFactor();
  return block;
}

void Supplier::LowerFactor() {
  if (std::exchange(warned_, true)) return;
  {
    const std::lock_guard lock(heap_.lock());
    double& factor = heap_.policy().memory_factor;
    if (factor <= kLoweredFactor) return;
    factor = kLoweredFactor;
  }
  Warn(std::string(Name(context_.kind)) + " memory ran short on device " +
       std::to_string(context_.device) +
       "; released the cache and lowered memory_factor to 1.1");
}

void Supplier::Tidy() {
  const std::unique_lock turn(mutex_, std::try_to_lock);
  if (turn) exchange_.Collect(nullptr, false);
}

void Supplier::SettleLateEvents() {
  const std::lock_guard turn(mutex_);
  {
    const std::lock_guard lock(heap_.lock());
    heap_.MergeCaches();
  }
  exchange_.MarkAll();
}

bool Supplier::CouldSupply(const Need& need) {
  if (!CouldEverSupply(need)) return false;
  std::size_t available = kEverything;
  if (context_.kind == MemoryKind::kDevice) {
    std::size_t total = 0;
    context_.driver.Check(
        context_.driver.MemoryInfo(context_.device, &available, &total),
        "query the device's free memory");
  }
  const std::lock_guard turn(mutex_);
  const std::lock_guard lock(heap_.lock());
  // As after Exhausted has merged everything that is not live or kept.
  std::size_t releasable = 0;
  std::unordered_set<const Block*> pending;
  for (const Pending& entry : heap_.pending()) pending.insert(entry.block);
  const auto unused = [&](const Block* block) {
    return block->state == Block::kFree || block->state == Block::kCached ||
           pending.contains(block);
  };
  for (const auto& [start, region] : heap_.arena().regions()) {
    for (const Block* block = region.first; block; block = block->right) {
      if (!unused(block)) continue;
      const Address run = block->address;
      while (block->right && unused(block->right)) block = block->right;
      if (heap_.policy().splits && block->end() - run >= need.size) return true;
      releasable += source_->Releasable(run, block->end() - run);
    }
  }
  available = std::min({available, kMaxRequest, Minus(limit_, heap_.held())});
  return DriverFootprint(need.size) <= available + releasable;
}

void Supplier::FillStats(CuAllocatorStats* stats) const {
  stats->source = source_->Describe(&stats->note);
  stats->limit = limit_ == kEverything ? 0 : limit_;
  stats->driver_calls = context_.meter.calls();
  stats->driver_seconds = context_.meter.seconds();
  stats->fences = exchange_.fences();
  stats->waits = exchange_.waits() + other_waits_;
}

}  // namespace cucache::detail
