// One kind of memory on one device. Thread-safe.
//
// The heap has its own short lock. Whatever may call the driver runs under the
// pool's mutex instead, so a thread inside the driver holds up no hit.
#pragma once

#include <atomic>
#include <mutex>

#include "pool/handoff.h"
#include "pool/heap.h"
#include "pool/refill.h"

namespace cucache::detail {

class Pool {
 public:
  // Throws DriverError.
  Pool(const SourceSettings& settings, const CuAllocatorOptions& options,
       const DeviceTimelines& timelines);

  int device() const { return settings_.device; }
  MemoryKind kind() const { return settings_.kind; }
  Heap& heap() { return heap_; }

  // From memory at hand; null if there is none.
  void* Take(const BlockRequest& request);
  // From wherever it can be had; null if there is not enough. Throws
  // DriverError.
  void* Supply(const BlockRequest& request);
  // Whether Supply would probably succeed now, if other pools gave back
  // `others` bytes; and whether it ever could. `scoped` is for a thread in a
  // GraphScope.
  bool CouldSupply(std::size_t size, std::size_t others, bool scoped);
  bool CouldEverSupply(std::size_t size) const;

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
  // The program has waited for the device.
  void AfterDeviceWait();
  // Forgets everything, and gives it back. All work must have finished.
  Status Reset();
  // Events cannot be recorded late while a scope is open, and memory that none
  // covers would be of no use to its capture.
  void BeforeScopeOpens(const std::shared_ptr<GraphMemory>& graph);

  bool WantsRawMarks() const { return handoff_.WantsRawMarks(); }
  void CountRawMark() { handoff_.CountRawMark(); }
  void CountWait() { handoff_.CountWait(); }
  CuAllocatorStats Stats() const;
  void SelfCheck();

 private:
  Pool(const SourceSettings& settings, const CuAllocatorOptions& options,
       const DeviceTimelines& timelines, std::unique_ptr<MemorySource> source);

  Heap heap_;  // First, where the hit finds its lock with no offset.
  std::atomic<std::size_t> pitch_alignment_{0};
  const SourceSettings settings_;
  const std::unique_ptr<MemorySource> source_;

  std::mutex mutex_;  // Guards the source and these.
  Handoff handoff_{heap_};
  Refill refill_{heap_, handoff_, *source_, settings_};
};

}  // namespace cucache::detail
