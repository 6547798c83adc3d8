// A way to take and free memory, as the random program sees it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string_view>

#include "cucache/types.h"

namespace differential {

// Whose rules the program keeps to. It leans on all that they promise.
enum class Contract {
  kCudaFree,       // A new block is idle, and a free covers every stream.
  kCub,            // cub::CachingDeviceAllocator's, as constructed by default.
  kStreamOrdered,  // cudaMallocAsync's and cudaFreeAsync's.
};

struct Block {
  void* pointer = nullptr;
  std::size_t bytes = 0;
  int device = 0;  // Current at the allocation, but perhaps not at the free.
  cucache::MemoryKind kind = cucache::MemoryKind::kDevice;
};

class Way {
 public:
  explicit Way(Contract kept) : contract(kept) {}
  virtual ~Way() = default;

  // Sets `block.pointer`. Each contract ignores the streams that it never
  // names.
  virtual cudaError_t Allocate(Block& block, cudaStream_t stream) = 0;
  virtual cudaError_t Free(const Block& block, cudaStream_t stream) = 0;
  virtual void BeforeDestroying(cudaStream_t) {}
  // With everything freed, gives back what is cached, if the way has a call for
  // that. Returns whether it has.
  virtual bool Trim() { return false; }

  const Contract contract;
};

// Each executable has its own ways. Null for any other name.
std::unique_ptr<Way> MakeWay(std::string_view name);

// CUB's allocator, or anything with its methods.
template <typename Allocator>
class CubWay final : public Way {
 public:
  CubWay() : Way(Contract::kCub) {}
  cudaError_t Allocate(Block& block, cudaStream_t stream) override {
    return allocator_.DeviceAllocate(&block.pointer, block.bytes, stream);
  }
  cudaError_t Free(const Block& block, cudaStream_t) override {
    return allocator_.DeviceFree(block.device, block.pointer);
  }
  bool Trim() override { return allocator_.FreeAllCached() == cudaSuccess; }

 private:
  Allocator allocator_;
};

// cudaMalloc and its kin, or their namesakes.
template <cudaError_t (*kMalloc)(void**, std::size_t),
          cudaError_t (*kMallocHost)(void**, std::size_t),
          cudaError_t (*kMallocManaged)(void**, std::size_t, unsigned),
          auto kFree, auto kFreeHost>
class NamesakeWay : public Way {
 public:
  NamesakeWay() : Way(Contract::kCudaFree) {}
  cudaError_t Allocate(Block& block, cudaStream_t) override {
    using enum cucache::MemoryKind;
    void** pointer = &block.pointer;
    return block.kind == kDevice ? kMalloc(pointer, block.bytes)
           : block.kind == kPinned
               ? kMallocHost(pointer, block.bytes)
               : kMallocManaged(pointer, block.bytes, cudaMemAttachGlobal);
  }
  cudaError_t Free(const Block& block, cudaStream_t) override {
    return block.kind == cucache::MemoryKind::kPinned ? kFreeHost(block.pointer)
                                                      : kFree(block.pointer);
  }
};

template <cudaError_t (*kMallocAsync)(void**, std::size_t, cudaStream_t),
          auto kFreeAsync>
class AsyncWay : public Way {
 public:
  AsyncWay() : Way(Contract::kStreamOrdered) {}
  cudaError_t Allocate(Block& block, cudaStream_t stream) override {
    return kMallocAsync(&block.pointer, block.bytes, stream);
  }
  cudaError_t Free(const Block& block, cudaStream_t stream) override {
    return kFreeAsync(block.pointer, stream);
  }
};

}  // namespace differential
