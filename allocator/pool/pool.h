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
  // Whether Supply would probably succeed now, and whether it ever could.
  bool CouldSupply(std::size_t size);
  bool CouldEverSupply(std::size_t size) const;

  // The multiple to which rows are padded. The first form may probe the device;
  // the second gives 0 until that has been done.
  std::size_t PitchAlignment();
  std::size_t known_pitch_alignment() const {
    return pitch_alignment_.load(std::memory_order_relaxed);
  }

  // Returns the bytes given back. Throws DriverError.
  std::size_t Trim(std::size_t floor);
  // Forgets everything, and gives it back. All work must have finished.
  Status Reset();
  // Events cannot be recorded late while a scope is open, and memory that none
  // covers would be of no use to its capture.
  void BeforeScopeOpens();

  void CountWait() { handoff_.CountWait(); }
  CuAllocatorStats Stats() const;
  void SelfCheck();

 private:
  const SourceSettings settings_;
  const std::unique_ptr<MemorySource> source_;
  std::atomic<std::size_t> pitch_alignment_{0};
  Heap heap_;

  std::mutex mutex_;  // Guards the source and these.
  Handoff handoff_{heap_};
  Refill refill_{heap_, handoff_, *source_, settings_};
};

}  // namespace cucache::detail
