// Goes through CCCL's own type-erased references, in whichever form it has.
#include <cucache/memory_resource.h>

#include <cstdint>

#include "check.h"

using cuda::mr::device_accessible;
using cuda::mr::host_accessible;

static_assert(cuda::has_property<cucache::PinnedResource, host_accessible>);
static_assert(cuda::has_property<cucache::ManagedResource, device_accessible>);
static_assert(!cuda::has_property<cucache::DeviceResource, host_accessible>);

int main() {
  const std::size_t bytes = 1000;
  cudaStream_t stream = nullptr;
  CHECK(!cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  cucache::DeviceResource resource;

#if CCCL_VERSION >= 3001000
  cuda::mr::resource_ref<cuda::mr::device_accessible> ref(resource);
  void* block = ref.allocate(stream, bytes, 256);
  ref.deallocate(stream, block, bytes, 256);

  block = ref.allocate_sync(bytes, 4096);
  ref.deallocate_sync(block, bytes, 4096);
#else
  cuda::mr::async_resource_ref<cuda::mr::device_accessible> ref(resource);
  void* block = ref.allocate_async(bytes, 256, stream);
  ref.deallocate_async(block, bytes, 256, stream);

  block = ref.allocate(bytes, 4096);
  ref.deallocate(block, bytes, 4096);
#endif
  CHECK(reinterpret_cast<std::uintptr_t>(block) % 4096 == 0);

#if CCCL_VERSION >= 3002000
  // The owning form, which is what RMM's set_current_device_resource takes.
  cuda::mr::any_resource<device_accessible> owner(resource);
  CHECK(owner.allocate(stream, 0, 256) == nullptr);
#endif

  cucache::PinnedResource pinned;
  block = pinned.allocate_sync(bytes);
  CHECK(cucache::DefaultAllocator().FindBlock(block).value().kind ==
        cucache::MemoryKind::kPinned);
  pinned.deallocate_sync(block, bytes);
  try {
    resource.allocate_sync(std::size_t{1} << 42);
  } catch (const std::bad_alloc&) {
    return 0;
  }
  return 1;
}
