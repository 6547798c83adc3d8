// The device memory that an allocator takes from the driver, for code that must
// register it with a network library or share it with another process.
#pragma once

#include <cstddef>
#include <functional>

#include "cucache/types.h"

namespace cucache {

struct SegmentChange {
  int device = 0;
  void* address = nullptr;
  std::size_t bytes = 0;
  // It has just been taken. Otherwise it is being given back.
  bool taken = false;
  // It is a range of the `mapped` source, which may go back in other pieces
  // than it came in. Otherwise it is what one cudaMalloc gave, and is still
  // allocated while the watcher runs, unless a reset of the device took it.
  bool mapped = false;
};

// It runs under the allocator's locks, one call at a time, so it must not call
// the allocator or throw.
using SegmentWatcher = std::function<void(const SegmentChange&)>;

// Tells `watcher` of the memory that is held now, and then of every change for
// as long as the allocator lives. What is mapped already comes as one change
// for each device, with a null address.
CUCACHE_API void WatchSegments(CuMemoryAllocator& allocator,
                               SegmentWatcher watcher);

}  // namespace cucache
