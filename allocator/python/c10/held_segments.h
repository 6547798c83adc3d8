// The memory that has been taken from the driver, for cucache's pool and for
// the private ones. Each change goes to the statistics and the history.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "cucache/segments.h"
#include "history.h"
#include "tensor_accounts.h"

namespace cucache::pytorch {

// What one call of cudaMalloc, or of a MemPool's allocator, gave.
struct HeldSegment : EventSubject {
  Stack stack;  // Of the request that it was taken for.
};

class HeldSegments {
 public:
  using ByAddress = std::map<std::size_t, HeldSegment>;

  // While one lives, the memory that this thread takes is for `block`.
  class Cause {
   public:
    explicit Cause(const TensorBlock& block);
    Cause(const Cause&) = delete;
    Cause& operator=(const Cause&) = delete;
    ~Cause();

   private:
    const TensorBlock* outer_;
  };

  HeldSegments(TensorAccounts& accounts, MemoryHistory& history)
      : accounts_(accounts), history_(history) {}

  // It never calls cucache. Throws what a tracker does, once all else is done.
  void Note(const SegmentChange& change, MempoolId_t pool);

  // Nothing for mapped memory, which lies in no segment.
  std::optional<HeldSegment> Around(const void* pointer) const;
  ByAddress Copy() const;

 private:
  TensorAccounts& accounts_;
  MemoryHistory& history_;
  mutable std::mutex mutex_;
  ByAddress segments_;
};

}  // namespace cucache::pytorch
