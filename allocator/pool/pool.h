// One kind of memory on one device. Thread-safe. ArenaPool and DirectPool are
// the two ways to refill one.
//
// The heap has its own short lock. Whatever may call the driver runs under the
// pool's mutex instead, so a thread inside the driver holds up no hit.
#pragma once

#include <atomic>
#include <mutex>

#include "pool/census.h"
#include "pool/handoff.h"
#include "pool/heap.h"
#include "pool/releaser.h"

namespace cucache::detail {

class Pool {
 public:
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  virtual ~Pool() = default;

  int device() const { return settings_.device; }
  MemoryKind kind() const { return settings_.kind; }
  int held_up() const { return settings_.held_up(); }
  Heap& heap() { return heap_; }

  // From memory at hand; null if there is none.
  virtual void* Take(const BlockRequest& request);
  // From wherever it can be had; null if there is not enough. Throws
  // DriverError.
  void* Supply(const BlockRequest& request);
  bool CouldEverSupply(std::size_t size);
  // The largest request that Supply would probably serve now, if other pools
  // gave back `others` bytes. Where blocks are not cut that is exact only for
  // `size`. `scoped` is for a thread in a GraphScope.
  std::size_t Available(std::size_t size, std::size_t others, bool scoped);
  // What GiveBackUnused would return.
  std::size_t Releasable();

  // The multiple to which rows are padded. The first form may probe the device;
  // the second gives 0 until that has been done.
  std::size_t PitchAlignment();
  std::size_t known_pitch_alignment() const {
    return pitch_alignment_.load(std::memory_order_relaxed);
  }

  // Both return the bytes given back, and throw DriverError. The first is the
  // user's, and also forgets the peak.
  std::size_t Trim(std::size_t floor);
  std::size_t GiveBackUnused();
  // 0 is no limit.
  void SetLimit(std::size_t bytes);
  // Neither of these waits for the mutex: a refill may be waiting for a device
  // that waits for this thread. The first is for a deferred free that was told
  // Freed::kWaitIsDue, and the second for a free that has waited by itself.
  Status WaitForHeldBack();
  void AfterWaitInFree();
  // The program has waited for the device.
  void AfterDeviceWait() { heap_.With(SweepWaiting); }
  // Forgets everything, and gives back what a reset of the device has not
  // destroyed. All work must have finished.
  enum class Memory { kHeld, kDestroyed };
  Status Reset(Memory memory);
  // Events cannot be recorded late while a scope is open, and memory that none
  // covers would be of no use to its capture.
  void BeforeScopeOpens(const std::shared_ptr<GraphMemory>& graph);

  bool WantsRawMarks() const { return handoff_.WantsRawMarks(); }
  void CountRawMark() { handoff_.CountRawMark(); }
  void CountWait() { handoff_.CountWait(); }

  // Whether it has neither memory nor addresses.
  bool empty();
  CuAllocatorStats Stats();
  void SelfCheck();

 protected:
  // Throws DriverError.
  Pool(const SourceSettings& settings, const CuAllocatorOptions& options,
       const DeviceTimelines& timelines, std::unique_ptr<MemorySource> source);

  // All of these run under the mutex.

  // A claimed block for the request, or null if there is not enough memory.
  virtual Block* Refill(const BlockRequest& request) = 0;
  // Looks for other streams' finished work. False if there was none to look at.
  virtual bool Collect(const BlockRequest& request, Breadth breadth) = 0;
  // Gives back the idle memory that a request of `size` had no use for.
  virtual void ReleaseLate(std::size_t size) = 0;
  // The largest request that the pool's unused memory could serve as it is.
  virtual std::size_t LargestUnused(std::size_t size, bool scoped,
                                    std::size_t* releasable) = 0;

  // Takes a step of growth, and gives the request's part of it if that fits.
  // `*ran_out` is set if the limit or the driver refused.
  Block* Grow(const Growth& growth, const BlockRequest& request, Shape shape,
              const Want& want, bool* ran_out);
  // Giving memory back waits for the device, which cudaMalloc never does. So a
  // streamless request of `size`, which passes the factor by `excess`, leaves
  // that to the next Free.
  void OweRelease(std::size_t size, std::size_t excess);
  // Throws DriverError if the thread's context is not one that may allocate.
  void CheckContext() const;
  // Ends a last resort, which gave `block` and met these failures.
  Block* AfterLastResort(Block* block, Status settled, Status released);

  const SourceSettings settings_;
  const std::unique_ptr<MemorySource> source_;
  Policy policy_;  // Under the mutex, like the source and the next two.
  Heap heap_;
  Handoff handoff_;
  Releaser releaser_{heap_, handoff_, *source_, settings_};

 private:
  void DropStale(Holdings& held, Range fresh);

  std::size_t ReleaseDownTo(std::size_t floor);
  void ReleaseAboveLimit();

  std::atomic<std::size_t> pitch_alignment_{0};
  std::mutex mutex_;
  bool driver_ran_out_ = false;
  std::atomic<std::size_t> owed_for_{0};  // See OweRelease; 0 if nothing is.
  std::atomic<std::uint64_t> retries_{0};
};

// The request with room to be aligned wherever the driver puts it.
BlockRequest Padded(BlockRequest request);

}  // namespace cucache::detail
