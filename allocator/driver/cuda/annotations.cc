#include "driver/cuda/annotations.h"

#if __has_include(<nvtx3/nvToolsExtMem.h>)
#include <nvtx3/nvToolsExtMem.h>

namespace cucache::detail::cuda {
namespace {

nvtxDomainHandle_t Domain() {
  static nvtxDomainHandle_t domain = nvtxDomainCreateA("cucache");
  return domain;
}

template <typename Description>
Description Blank() {
  Description description{};
  description.extCompatID = NVTX_EXT_COMPATID_MEM;
  description.structSize = sizeof(Description);
  return description;
}

}  // namespace

bool Annotations::Available() { return true; }

void Annotations::AnnounceHeap(void* heap, std::size_t bytes) {
  const nvtxMemVirtualRangeDesc_t range{bytes, heap};
  auto description = Blank<nvtxMemHeapDesc_t>();
  description.usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR;
  description.type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
  description.typeSpecificDescSize = sizeof(range);
  description.typeSpecificDesc = &range;
  const std::lock_guard lock(mutex_);
  handles_[heap] = nvtxMemHeapRegister(Domain(), &description);
}

void Annotations::RetractHeap(void* heap) {
  const std::lock_guard lock(mutex_);
  const auto entry = handles_.extract(heap);
  if (entry.empty()) return;
  nvtxMemHeapUnregister(Domain(),
                        static_cast<nvtxMemHeapHandle_t>(entry.mapped()));
}

void Annotations::AnnounceBlock(void* heap, void* block, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto entry = handles_.find(heap);
  if (entry == handles_.end()) return;
  const nvtxMemVirtualRangeDesc_t range{bytes, block};
  auto batch = Blank<nvtxMemRegionsRegisterBatch_t>();
  batch.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
  batch.heap = static_cast<nvtxMemHeapHandle_t>(entry->second);
  batch.regionCount = 1;
  batch.regionDescElementSize = sizeof(range);
  batch.regionDescElements = &range;
  nvtxMemRegionsRegister(Domain(), &batch);
}

void Annotations::RetractBlock(void* block) {
  const nvtxMemRegionRef_t region{block};
  auto batch = Blank<nvtxMemRegionsUnregisterBatch_t>();
  batch.refType = NVTX_MEM_REGION_REF_TYPE_POINTER;
  batch.refCount = 1;
  batch.refElementSize = sizeof(region);
  batch.refElements = &region;
  const std::lock_guard lock(mutex_);
  nvtxMemRegionsUnregister(Domain(), &batch);
}

}  // namespace cucache::detail::cuda

#else

namespace cucache::detail::cuda {

bool Annotations::Available() { return false; }
void Annotations::AnnounceHeap(void*, std::size_t) {}
void Annotations::RetractHeap(void*) {}
void Annotations::AnnounceBlock(void*, void*, std::size_t) {}
void Annotations::RetractBlock(void*) {}

}  // namespace cucache::detail::cuda

#endif
