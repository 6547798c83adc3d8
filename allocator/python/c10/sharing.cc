// The part of the allocator that shares tensors between processes.
//
// PyTorch keeps a block that it has sent alive until every receiver has closed
// its handle, so the segment around it cannot be released before then.
#include "allocator.h"

namespace cucache::pytorch {

void* Allocator::getBaseAllocation(void* pointer, size_t* bytes) {
  if (!accounts_.Find(pointer)) {
    return replaced_.getBaseAllocation(pointer, bytes);
  }
  const std::optional<HeldSegment> segment = segments_.Around(pointer);
  TORCH_CHECK_NOT_IMPLEMENTED(
      segment,
      "cucache cannot share this tensor with another process, as it is in "
      "mapped memory. Use cucache.torch.install(source=\"segments\") or "
      "CUCACHE_SOURCE=segments, or allocate the tensor inside "
      "torch.cuda.use_mem_pool.");
  if (bytes != nullptr) *bytes = segment->bytes;
  return static_cast<char*>(pointer) - (NumberOf(pointer) - segment->address);
}

api::ShareableHandle Allocator::shareIpcHandle(void* pointer) {
  if (!accounts_.Find(pointer)) return replaced_.shareIpcHandle(pointer);
  void* const base = getBaseAllocation(pointer, nullptr);
  cudaIpcMemHandle_t handle{};
  C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, base));
  // PyTorch's own encoding: a version that every release reads, and a letter
  // for memory from cudaMalloc.
  std::string text{'\1', 'c'};
  text.append(handle.reserved, sizeof(handle.reserved));
  return {static_cast<char*>(pointer) - static_cast<char*>(base), text};
}

// Opening another process's memory takes none of ours.
std::shared_ptr<void> Allocator::getIpcDevPtr(std::string handle) {
  return replaced_.getIpcDevPtr(std::move(handle));
}

}  // namespace cucache::pytorch
