// cuda::mr resources on the process-wide allocator, in both of CCCL's forms.
// RMM takes the later one.
//
// Up to CCCL 3.0, <cuda/memory_resource> is empty without the macro below:
// include this header before it, or define the macro for the whole build.
#pragma once

#ifndef LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#endif
#include <cstddef>
#include <cuda/memory_resource>

#include "cucache/drop_in.h"

namespace cucache {

// A handle with no state: any copy frees what another allocated. Exhaustion is
// a std::bad_alloc.
template <MemoryKind kKind>
class BasicResource {
 public:
  // CCCL 3.1 and later.
  void* allocate_sync(std::size_t bytes,
                      std::size_t alignment = kMinAlignment) {
    return detail::MallocOrBadAlloc(bytes, alignment, kKind, {});
  }
  void deallocate_sync(void* pointer, std::size_t,
                       std::size_t = kMinAlignment) noexcept {
    detail::DropInFree(pointer);
  }
  void* allocate(::cuda::stream_ref stream, std::size_t bytes,
                 std::size_t alignment = kMinAlignment) {
    return detail::MallocOrBadAlloc(bytes, alignment, kKind, stream.get());
  }
  void deallocate(::cuda::stream_ref stream, void* pointer, std::size_t,
                  std::size_t = kMinAlignment) noexcept {
    FreeNoThrow(pointer, stream.get());
  }

  // Up to CCCL 3.0.
  void* allocate(std::size_t bytes, std::size_t alignment = kMinAlignment) {
    return allocate_sync(bytes, alignment);
  }
  void deallocate(void* pointer, std::size_t bytes,
                  std::size_t = kMinAlignment) noexcept {
    deallocate_sync(pointer, bytes);
  }
  void* allocate_async(std::size_t bytes, std::size_t alignment,
                       ::cuda::stream_ref stream) {
    return allocate(stream, bytes, alignment);
  }
  void deallocate_async(void* pointer, std::size_t bytes, std::size_t,
                        ::cuda::stream_ref stream) noexcept {
    deallocate(stream, pointer, bytes);
  }

  bool operator==(const BasicResource&) const noexcept { return true; }
  bool operator!=(const BasicResource&) const noexcept { return false; }
};

using DeviceResource = BasicResource<MemoryKind::kDevice>;
using PinnedResource = BasicResource<MemoryKind::kPinned>;
using ManagedResource = BasicResource<MemoryKind::kManaged>;

template <MemoryKind kKind>
constexpr void get_property(const BasicResource<kKind>&,
                            ::cuda::mr::device_accessible) noexcept {}
constexpr void get_property(const PinnedResource&,
                            ::cuda::mr::host_accessible) noexcept {}
constexpr void get_property(const ManagedResource&,
                            ::cuda::mr::host_accessible) noexcept {}

}  // namespace cucache
