// What torch.cuda.memory._record_memory_history keeps for a snapshot, and the
// trackers, such as NCCL's, that hear of the same events as they happen.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/ApproximateClock.h>

#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <string>
#include <unordered_set>
#include <vector>

#include "tensor_accounts.h"

namespace cucache::pytorch {

using c10::CachingDeviceAllocator::AllocatorTraceTracker;
using c10::CachingDeviceAllocator::CreateContextFn;
using c10::CachingDeviceAllocator::RecordContext;
using c10::CachingDeviceAllocator::TraceEntry;
using c10::cuda::CUDACachingAllocator::SnapshotInfo;

// The memory that an event is about.
struct EventSubject {
  DeviceIndex device = 0;
  std::size_t address = 0;
  std::size_t bytes = 0;
  cudaStream_t stream = nullptr;
  MempoolId_t pool;
};

class MemoryHistory {
 public:
  // Text that PyTorch attaches to each of this thread's entries.
  struct Labels {
    std::string user;
    std::vector<std::string> compiling;  // Innermost last.
  };
  static Labels& ThreadLabels();

  bool enabled() const { return enabled_; }
  // Whether events are kept or tracked.
  bool listening() const { return listening_; }
  void Configure(bool enabled, CreateContextFn gather, std::size_t max_entries,
                 RecordContext when, bool clear,
                 const std::vector<std::string>& skipped_actions);
  void Attach(AllocatorTraceTracker tracker);

  // The call stack, if `need` is among those being recorded. It may take
  // Python's lock, so no other may be held.
  Stack Gather(RecordContext need) const;
  // A `note` takes the place of the thread's label. Throws what a tracker does.
  void Record(TraceEntry::Action action, const EventSubject& subject,
              Stack stack, const std::string* note = nullptr);
  void Annotate(DeviceIndex device,
                const std::vector<std::pair<std::string, std::string>>& notes);

  void CopyTo(SnapshotInfo& snapshot, int devices);

 private:
  std::atomic<bool> enabled_ = false;
  std::atomic<bool> listening_ = false;
  std::atomic<CreateContextFn> gather_ = nullptr;
  std::atomic<RecordContext> when_ = RecordContext::NEVER;

  std::mutex mutex_;  // Trackers run under it, as they do under PyTorch's.
  std::vector<AllocatorTraceTracker> trackers_;
  std::size_t max_entries_ = 1;
  std::unordered_set<TraceEntry::Action> skipped_;
  std::array<std::deque<TraceEntry>, C10_COMPILE_TIME_MAX_GPUS> entries_;
  std::deque<c10::CachingDeviceAllocator::AnnotationEntry> annotations_;
  c10::ApproximateClockToUnixTimeConverter clock_;
};

}  // namespace cucache::pytorch
