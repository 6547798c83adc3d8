// What torch.cuda.memory._record_memory_history keeps for a snapshot.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/ApproximateClock.h>

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_set>
#include <vector>

#include "private_pools.h"

namespace cucache::pytorch {

using c10::CachingDeviceAllocator::CreateContextFn;
using c10::CachingDeviceAllocator::RecordContext;
using c10::CachingDeviceAllocator::TraceEntry;
using c10::cuda::CUDACachingAllocator::SnapshotInfo;

class History {
 public:
  using Context = std::shared_ptr<c10::GatheredContext>;

  // Text that PyTorch attaches to each of this thread's entries.
  struct Labels {
    std::string user;
    std::vector<std::string> compiling;  // Innermost last.
  };
  static Labels& ThreadLabels();

  bool enabled() const { return enabled_; }
  void Configure(bool enabled, CreateContextFn gather, std::size_t max_entries,
                 RecordContext when, bool clear,
                 const std::vector<std::string>& skipped_actions);

  // The call stack, if `need` is among those being recorded. It may take
  // Python's lock, so no other may be held.
  Context Gather(RecordContext need) const;
  void Record(TraceEntry::Action action, std::size_t address,
              const Block& block, Context context);
  void Annotate(c10::DeviceIndex device,
                const std::vector<std::pair<std::string, std::string>>& notes);

  void CopyTo(SnapshotInfo& snapshot, int devices);

 private:
  std::atomic<bool> enabled_ = false;
  std::atomic<CreateContextFn> gather_ = nullptr;
  std::atomic<RecordContext> when_ = RecordContext::NEVER;

  std::mutex mutex_;
  std::size_t max_entries_ = 1;
  std::unordered_set<TraceEntry::Action> skipped_;
  std::array<std::deque<TraceEntry>, C10_COMPILE_TIME_MAX_GPUS> entries_;
  std::deque<c10::CachingDeviceAllocator::AnnotationEntry> annotations_;
  c10::ApproximateClockToUnixTimeConverter clock_;
};

}  // namespace cucache::pytorch
