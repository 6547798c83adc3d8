// The pool of `direct`, which is Kaldi's of 2015: each block is an allocation
// of its own, serves only a request of nearly its size, and goes back to the
// driver by size x age. With caching off, no block serves a second request.
#pragma once

#include "pool/pool.h"

namespace cucache::detail {

class DirectPool final : public Pool {
 public:
  // Throws DriverError.
  DirectPool(const SourceSettings& settings, const CuAllocatorOptions& options,
             const DeviceTimelines& timelines);

  void* Take(const BlockRequest& request) override {
    return caches_ ? Pool::Take(request) : nullptr;
  }

 private:
  Block* Refill(const BlockRequest& request) override;
  bool Collect(const BlockRequest& request, Breadth breadth) override;
  void ReleaseLate(std::size_t size) override;
  std::size_t LargestUnused(std::size_t size, bool scoped,
                            std::size_t* releasable) override;

  // Each gives null if it cannot serve the request.
  Block* Reuse(const BlockRequest& request, const Want& want);
  Block* Borrow(const BlockRequest& request, const Want& want);
  Block* Allocate(const BlockRequest& request, const Want& want);

  // Both are for a request of `size`, or with 0 for the pool as it is.
  std::size_t ExcessOf(std::size_t size);
  void MakeRoom(std::size_t size);

  const bool caches_;
};

}  // namespace cucache::detail
