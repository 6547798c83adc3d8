// Thrust's containers and temporaries on the process-wide allocator.
// Exhaustion is a std::bad_alloc.
#pragma once

#include <thrust/device_malloc_allocator.h>
#include <thrust/device_ptr.h>
#include <thrust/execution_policy.h>
#include <thrust/mr/memory_resource.h>

#include <cstddef>

#include "cucache/drop_in.h"

namespace cucache {

// For thrust::mr::allocator, and as the upstream of Thrust's pools.
class ThrustResource final
    : public thrust::mr::memory_resource<thrust::device_ptr<void>> {
 public:
  pointer do_allocate(std::size_t bytes, std::size_t alignment) override {
    return pointer(
        detail::MallocOrBadAlloc(bytes, alignment, MemoryKind::kDevice, {}));
  }
  void do_deallocate(pointer block, std::size_t, std::size_t) override {
    detail::DropInFree(block.get());
  }
};

// For thrust::device_vector. It takes no stream, because a vector fills and
// copies itself on the default one.
template <typename T>
class ThrustAllocator : public thrust::device_malloc_allocator<T> {
 public:
  template <typename U>
  struct rebind {
    using other = ThrustAllocator<U>;
  };

  ThrustAllocator() = default;
  template <typename U>
  ThrustAllocator(const ThrustAllocator<U>&) {}

  thrust::device_ptr<T> allocate(std::size_t count) {
    return thrust::device_ptr<T>(static_cast<T*>(detail::MallocOrBadAlloc(
        detail::BytesFor<T>(count), alignof(T), MemoryKind::kDevice, {})));
  }
  void deallocate(thrust::device_ptr<T> block, std::size_t) noexcept {
    detail::DropInFree(block.get());
  }
};

// For the temporaries of algorithms that run on `stream`.
class ThrustScratch {
 public:
  using value_type = char;

  explicit ThrustScratch(StreamRef stream = {}) : stream_(stream) {}

  char* allocate(std::size_t bytes) {
    return static_cast<char*>(
        detail::MallocOrBadAlloc(bytes, 0, MemoryKind::kDevice, stream_));
  }
  void deallocate(char* block, std::size_t) noexcept {
    detail::AdapterFree(block, stream_);
  }

 private:
  StreamRef stream_;
};

// thrust::cuda::par.on(stream), with its temporaries from cucache.
inline auto ThrustPolicy(StreamRef stream = {}) {
  return thrust::cuda::par(ThrustScratch(stream))
      .on(stream.handle() != nullptr ? stream.handle()
                                     : thrust::cuda_cub::default_stream());
}

}  // namespace cucache
