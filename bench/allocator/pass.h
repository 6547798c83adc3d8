#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "bench/allocator/contestant.h"
#include "bench/allocator/device.h"
#include "bench/workloads/crew.h"
#include "bench/workloads/workload.h"

namespace bench {

// One contestant's way through a workload, from empty to empty, with a real
// stream and thread for each of the workload's.
class Pass {
 public:
  Pass(const Entry& entry, const Workload& workload);
  ~Pass();

  // Replays up to `count` more operations. False if memory ran out.
  bool Advance(std::size_t count = SIZE_MAX);
  // Likewise, but throws.
  void MustAdvance(std::size_t count = SIZE_MAX);
  // Likewise, but goes on without a block that does not fit, and counts those.
  std::size_t AdvanceRegardless(std::size_t count = SIZE_MAX);
  // Goes back to the start of a closed workload, with the same allocator. The
  // workload's sizes may have changed meanwhile.
  void Rewind() { done_ = 0; }
  // As in any real program, the allocator is then never empty between passes.
  bool KeepOneBlock();

  Contestant& contestant() { return *contestant_; }
  const std::vector<cudaStream_t>& streams() const { return handles_; }
  void* block(const Op& op) const { return slots_[op.slot]; }
  // Since before the contestant was made, as some take memory then.
  const CallCounter& calls() const { return calls_; }
  std::size_t free_bytes_before() const { return free_bytes_before_; }

 private:
  const Workload& workload_;
  std::size_t done_ = 0;
  std::vector<void*> slots_;
  void* kept_ = nullptr;
  const std::vector<RawStream> streams_;
  const std::vector<cudaStream_t> handles_;
  const std::size_t free_bytes_before_ = FreeBytes();
  const CallCounter calls_;
  std::unique_ptr<Contestant> contestant_;
  Crew crew_;
};

// Makes the whole pass, and gives the most that was held, or nothing if memory
// ran out. Nothing counts for us on a GPU, so this asks after every allocation.
std::optional<std::size_t> PollPeakHeld(Pass& pass, const Workload& workload);

// A contestant that has been through a workload nine times, with one small
// block live throughout, and is ready for the tenth.
class WarmPass {
 public:
  WarmPass(const Entry& entry, const Workload& workload, bool jittered);

  Pass& pass() { return pass_; }
  const Workload& workload() const { return current_; }
  // Of all ten passes.
  std::size_t peak_live_bytes() const { return peak_live_bytes_; }
  // The CPU time of an operation in the quickest of the nine.
  double host_ns() const { return host_ns_; }

 private:
  Workload current_;
  Pass pass_;
  std::size_t peak_live_bytes_ = 0;
  double host_ns_ = 0;
};

}  // namespace bench
