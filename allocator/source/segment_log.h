// What an allocator's sources hold, kept for those who ask to be told of it.
#pragma once

#include <map>
#include <mutex>
#include <new>
#include <vector>

#include "cucache/segments.h"

namespace cucache::detail {

class SegmentLog {
 public:
  void Watch(SegmentWatcher watcher) {
    const std::lock_guard lock(mutex_);
    for (const auto& [address, segment] : segments_) watcher(segment);
    for (const auto& [device, bytes] : mapped_bytes_) {
      if (bytes != 0) watcher({device, nullptr, bytes, true, true});
    }
    watchers_.push_back(std::move(watcher));
  }

  // A segment that goes need not come with its size.
  void Tell(SegmentChange change) noexcept {
    const std::lock_guard lock(mutex_);
    if (!change.taken && !change.mapped) {
      const auto known = segments_.extract(change.address);
      if (known) change.bytes = known.mapped().bytes;
    }
    for (const SegmentWatcher& watcher : watchers_) watcher(change);
    try {
      if (change.mapped) {
        mapped_bytes_[change.device] +=
            change.taken ? change.bytes : -change.bytes;
      } else if (change.taken) {
        segments_[change.address] = change;
      }
    } catch (const std::bad_alloc&) {
      // Only a later watcher misses it, which is no reason to fail a request.
    }
  }

 private:
  std::mutex mutex_;
  std::vector<SegmentWatcher> watchers_;
  std::map<void*, SegmentChange> segments_;
  std::map<int, std::size_t> mapped_bytes_;  // By device.
};

}  // namespace cucache::detail
