// What the slow functions tell about each call: the trace's recorder, fills and
// guard bytes, and NVTX. While there is any observer there are no hits.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "api/scopes.h"
#include "pool/pool.h"
#include "report/claim.h"
#include "report/recorder.h"

namespace cucache::detail {

class Observers {
 public:
  Observers(const CuAllocatorOptions& options, Devices& devices)
      : options_(options), devices_(devices) {}

  bool any() const { return any_; }
  // Whether blocks are written to, and so must be idle when they are handed
  // out.
  bool touch_blocks() const { return touch_blocks_; }
  // Null if nothing is recorded.
  Recorder* recorder() {
    if (has_recorder_.load(std::memory_order_acquire)) return recorder_.get();
    return records_ ? OpenRecorder() : nullptr;
  }
  // The same, before an allocation from `pool`. The first claims the report's
  // file, and records the pool's device and limit.
  Recorder* RecorderFor(Pool& pool) {
    const auto& met = met_[static_cast<int>(pool.kind())];
    if ((met.load(std::memory_order_acquire) & BitOf(pool)) == 0) Meet(pool);
    return recorder();
  }
  // Records a row about no block, if anything has been recorded before.
  void Note(const RowHead& head, int device = 0) noexcept {
    if (!has_recorder_) return;
    recorder_->LookForEndedCaptures();
    recorder_->Note(head, device);
  }
  void NoteScope(std::string_view op, const Scope& scope) noexcept;
  // The last GraphPool or GraphScope with that memory has gone.
  void NoteRelease(const GraphMemory& graph) noexcept;
  // CUDA has destroyed the graph of that capture. Like NoteRelease, this makes
  // no CUDA call.
  void NoteGraphGone(std::uint64_t capture) noexcept;
  // All of the pool's memory is about to go, with its live blocks.
  void NoteReset(Pool& pool);

  // Where this process writes its report. That is the option's own value,
  // unless another process has that file.
  std::string ReportPath();

  // Fills and guards wait for what they queue, and are skipped while a graph
  // may be captured.

  // Announces a new block of `bytes`, fills it and writes its guard. Returns
  // whether it was touched. Throws DriverError.
  bool Allocated(Pool& pool, void* block, std::size_t bytes);
  // Checks the guard of such a block, which no work is using, and fills it.
  // Returns how far past its end the first damaged byte is, if there is one.
  std::optional<std::size_t> Check(const Pool& pool, void* block,
                                   std::size_t bytes);
  void Freeing(void* block);

  // Takes over `other`'s trace and report where they are to the same files.
  void Inherit(Observers& other);
  // Marks the trace as whole.
  void Shutdown() noexcept;

 private:
  static std::uint64_t BitOf(const Pool& pool) {
    return std::uint64_t{1} << pool.device() % 64;
  }
  Recorder* OpenRecorder();
  void Meet(Pool& pool);

  const CuAllocatorOptions& options_;
  Devices& devices_;
  const bool touch_blocks_ = options_.fill_on_allocate >= 0 ||
                             options_.fill_on_free >= 0 ||
                             options_.guard_bytes > 0;
  const bool any_ = touch_blocks_ || options_.nvtx || !options_.cache_memory ||
                    !options_.trace.empty();

  // A replay names /dev/null to do without hits, as its recording did.
  const bool records_ =
      !options_.trace.empty() && options_.trace != "/dev/null";

  std::mutex mutex_;                       // Held to make the files.
  std::atomic<bool> has_recorder_{false};  // Publishes the recorder.
  std::unique_ptr<Recorder> recorder_;
  std::unique_ptr<FileClaim> report_;
  std::string report_path_;
  std::array<std::atomic<std::uint64_t>, kMemoryKinds> met_{};  // By device.
};

}  // namespace cucache::detail
