// The slow path: when a pool grows, what it gives back, and what it tries
// before it fails.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>

#include "cucache/options.h"
#include "pool/exchange.h"
#include "pool/source.h"

namespace cucache::detail {

// The timelines that all pools of a device share.
struct DeviceTimelines {
  std::shared_ptr<Timeline> defaults;
  std::shared_ptr<Timeline> whole;
};

// The option for that kind; 0 is no limit.
std::size_t LimitOf(const CuAllocatorOptions& options, MemoryKind kind);

// Calls run one at a time, under a mutex that no hit takes.
class Supplier {
 public:
  Supplier(const SourceContext& context, const CuAllocatorOptions& options,
           const DeviceTimelines& timelines);

  // A claimed block for the request, or null if there is not enough memory.
  // The caller has taken its turn. Throws DriverError.
  Block* Supply(const Need& need, const Actor& actor);

  // Returns the bytes given back. Throws DriverError.
  std::size_t Trim(std::size_t floor);
  // Drops the records of finished streams, unless another call is in progress.
  void Tidy();
  // Before a GraphScope opens.
  void SettleLateEvents();
  // Gives back everything, live or not, if the device can be waited for.
  Status ReleaseAll();
  // Whether Supply would probably succeed.
  bool CouldSupply(const Need& need);
  bool CouldEverSupply(const Need& need) const {
    return need.size <= capacity_;
  }
  // For a wait that is made elsewhere.
  void CountWait() { ++other_waits_; }

  // Locked.
  void FillStats(CuAllocatorStats* stats) const;
  std::size_t limit() const { return limit_; }
  // Holds off other threads' calls, so that they have no block in transit.
  std::unique_lock<std::mutex> TakeTurn() { return std::unique_lock(mutex_); }

 private:
  static constexpr std::size_t kEverything = SIZE_MAX;

  static std::size_t Minus(std::size_t a, std::size_t b) {
    return a - std::min(a, b);
  }
  // A call that was skipped for the sake of a capture, or because the process
  // is ending, has not failed.
  static bool IsFailure(Status status) {
    return status != Status::kSuccess &&
           status != Status::kCaptureUnsupported &&
           status != Status::kUnloading;
  }

  void Reserve(const Job& job);
  Block* Reuse(const Job& job, bool any_zone);
  // Locked. The peak in use, once the request is live.
  std::size_t Peak(const Need& need) const;
  // Locked. How much a step of growth may add if it has the choice.
  std::size_t Room(const Need& need);
  // Locked. The most that the factor lets the pool hold with the request live.
  std::size_t Allowance(const Need& need);
  // How far the least growth for the job would take the pool past that.
  std::size_t Excess(const Job& job);
  // Mapped memory is cheap to move, so a new peak of bytes held is resisted
  // from halfway to the factor. The budget ends that for a program that keeps
  // asking.
  void Remap(const Job& job);
  // A block in a much larger segment keeps all of it from the driver. Where
  // that would cost over a third of the device's headroom, the segment goes
  // back instead. So a nearly full device makes more driver calls, and fits
  // more. Gives a block only if the segment could not go, and is cut after all.
  Block* Refit(const Job& job);
  void MakeRoom(const Job& job);
  // Null if memory ran out. `frugal` asks for no more than is needed.
  Block* Grow(const Job& job, bool frugal);
  Block* Exhausted(const Job& job);
  void LowerFactor();
  // Gives back free memory until `enough` has gone, leaving `floor` held.
  // Spans that `planned` will join are spared.
  Status Release(std::size_t enough, std::size_t floor, Lane* home,
                 const Growth& planned = {});
  Status ReleaseClaimed(const Pending& claim);

  const SourceContext context_;
  Heap& heap_;
  const DeviceTimelines timelines_;
  const std::size_t limit_;
  std::mutex mutex_;
  Exchange exchange_;
  const std::unique_ptr<MemorySource> source_;
  std::size_t capacity_;     // No single request can be larger.
  std::size_t reservation_;  // The factor does not release below this.
  std::atomic<std::uint64_t> other_waits_{0};
  std::size_t remapped_ = 0;
  bool reserved_ = false;
  bool driver_ran_out_ = false;
  bool warned_ = false;
};

}  // namespace cucache::detail
