#pragma once

#include <deque>
#include <utility>
#include <vector>

#include "bench/workloads/workload.h"
#include "cucache/simulator.h"

namespace bench {

// The kernels of a workload whose device lags, on a checked simulator.
class BusyDevice {
 public:
  BusyDevice(cucache::Simulator& device, Lag lag,
             std::vector<cucache::StreamHandle> streams)
      : device_(device), lag_(lag), streams_(std::move(streams)) {}

  // Call before each operation, with the block's address if it is a free. A
  // kernel writes the block, so that handing it out too soon is a violation.
  void Before(const Op& op, void* block) {
    if (ops_ != 0 && ops_ % lag_.batch_ops == 0) EndBatch();
    ++ops_;
    if (op.rows != 0 || block == nullptr) return;
    device_.Launch(0, streams_[op.stream],
                   {cucache::Simulator::Writes(block, op.bytes)});
  }

  // The simulator's costs, without the program's own waits.
  cucache::CallCosts AllocatorCosts() const { return device_.Costs() - own_; }

 private:
  void EndBatch() {
    if (lag_.batches_in_flight == 0) return device_.FinishWork();
    const cucache::CallCosts allocators = AllocatorCosts();
    for (const cucache::StreamHandle stream : streams_) {
      device_.CreateEvent(0, &batch_ends_.emplace_back());
      device_.RecordEvent(0, batch_ends_.back(), stream);
    }
    for (; batch_ends_.size() > lag_.batches_in_flight * streams_.size();
         batch_ends_.pop_front()) {
      device_.SynchronizeEvent(0, batch_ends_.front());
      device_.DestroyEvent(0, batch_ends_.front());
    }
    own_ = device_.Costs() - allocators;
  }

  cucache::Simulator& device_;
  const Lag lag_;
  const std::vector<cucache::StreamHandle> streams_;
  std::size_t ops_ = 0;
  std::deque<cucache::EventHandle> batch_ends_;
  cucache::CallCosts own_;
};

}  // namespace bench
