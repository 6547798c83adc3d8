// An allocator's pools, by device and kind, each made when it is first needed.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "pool/pool.h"

namespace cucache::detail {

class Pools {
 public:
  Pools(const CuAllocatorOptions& options, Devices& devices)
      : options_(options), devices_(devices) {}

  // `device` must exist. Throws DriverError, and InvalidArgument for a bad
  // kind.
  Pool& Of(int device, MemoryKind kind);

  // Visits the pools made so far, by device and kind, until `visit` is true.
  template <typename Visit>
  Pool* Find(Visit visit) const {
    for (int i = 0, n = count_.load(std::memory_order_acquire); i < n; ++i) {
      Pool* pool = slots_[i].load(std::memory_order_acquire);
      if (pool != nullptr && visit(*pool)) return pool;
    }
    return nullptr;
  }
  template <typename Visit>
  void ForEach(Visit visit) const {
    Find([&](Pool& pool) {
      visit(pool);
      return false;
    });
  }

  // Each is that call on every pool. If the second runs out of host memory,
  // the graph's lanes stay until it is released.
  void CloseHits() const;
  void CloseGraph(const GraphMemory& graph) const noexcept;

  // The pool that has this live block. Otherwise throws BadPointer, saying why
  // one cannot `action` it.
  Pool& Locate(const void* pointer, const char* action, LiveBlock* found) const;
  [[noreturn]] void ThrowBadPointer(const void* pointer,
                                    const char* action) const;

  // SetOptions passes it on, with its watchers.
  std::shared_ptr<SegmentLog> segment_log = std::make_shared<SegmentLog>();

 private:
  const CuAllocatorOptions& options_;
  Devices& devices_;
  std::atomic<int> count_{0};  // Of slots_, which it publishes.
  std::unique_ptr<std::atomic<Pool*>[]> slots_;

  std::mutex mutex_;  // Held to make a pool.
  std::vector<std::unique_ptr<Pool>> owned_;
};

// Throws InvalidArgument.
void CheckKind(MemoryKind kind);

}  // namespace cucache::detail
