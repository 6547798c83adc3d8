// What the slow functions tell about each call: the trace's recorder, fills and
// guard bytes, and NVTX. While there is any observer there are no hits.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "pool/pool.h"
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
    return options_.trace.empty() ? nullptr : OpenRecorder();
  }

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

  // Takes over `other`'s trace if that is to the same file.
  void Inherit(Observers& other);
  // Writes the rest of the trace, and from then on each event at once.
  void Shutdown() noexcept;

 private:
  Recorder* OpenRecorder();

  const CuAllocatorOptions& options_;
  Devices& devices_;
  const bool touch_blocks_ = options_.fill_on_allocate >= 0 ||
                             options_.fill_on_free >= 0 ||
                             options_.guard_bytes > 0;
  const bool any_ = touch_blocks_ || options_.nvtx || !options_.cache_memory ||
                    !options_.trace.empty();

  std::mutex mutex_;                       // Held to make the recorder.
  std::atomic<bool> has_recorder_{false};  // Publishes it.
  std::unique_ptr<Recorder> recorder_;
};

}  // namespace cucache::detail
