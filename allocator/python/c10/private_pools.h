// The private pools of CUDA graphs and of torch.cuda.MemPool.
//
// A pool owns its memory, exactly as in PyTorch. Each segment is one call of
// cudaMalloc or of the pool's allocator, since tools such as torch_memory_saver
// watch those calls and unmap what they saw. The pool splits its segments
// itself, since torch.compile needs blocks back at their old addresses.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_set>
#include <vector>

#include "captures.h"
#include "held_segments.h"
#include "memory_fraction.h"
#include "segment_spans.h"
#include "tensor_accounts.h"

namespace cucache::pytorch {

using c10::cuda::CUDACachingAllocator::CUDAAllocator;

// It is never deleted, as a block may outlive every user of its pool.
struct PrivatePool {
  MempoolId_t id;
  c10::DeviceIndex device = 0;
  int users = 0;  // Graphs, MemPool objects and open routes.
  bool no_split = false;
  bool lends = false;  // To other requests, when memory has run out.
  std::shared_ptr<CUDAAllocator>
      source;  // Of its segments; null for cudaMalloc.
  SegmentSpans spans;
  // Of its graphs' captures, until it has no users.
  std::vector<std::shared_ptr<GraphScope>> scopes;
};

// Its lock is never held while memory is asked of a source, which may call
// Python.
class PrivatePools {
 public:
  using Filter = std::function<bool(cudaStream_t)>;

  PrivatePools(Captures& captures, HeldSegments& segments,
               MemoryFraction& fraction)
      : captures_(captures), segments_(segments), fraction_(fraction) {}

  // Both create the pool if it is new. The second gives a reference that is
  // good for ever, but whose members need the lock.
  void Retain(c10::DeviceIndex device, MempoolId_t id,
              std::shared_ptr<CUDAAllocator> source = nullptr);
  PrivatePool& Get(c10::DeviceIndex device, MempoolId_t id);
  void Release(c10::DeviceIndex device, MempoolId_t id);
  int Users(c10::DeviceIndex device, MempoolId_t id);
  void SetFlag(c10::DeviceIndex device, MempoolId_t id, bool PrivatePool::*flag,
               bool value);

  // A route sends the requests whose stream passes `filter` to a pool, which
  // it retains. The newest route wins.
  void OpenRoute(c10::DeviceIndex device, MempoolId_t id, Filter filter);
  void CloseRoute(c10::DeviceIndex device, MempoolId_t id);
  PrivatePool* Route(const KnownStream& stream) {
    return any_route_ ? FindRoute(stream) : nullptr;
  }

  // These set the block's `bytes` and `pool`, or fail for want of memory.
  // Borrow tries the pools that lend.
  void* Allocate(PrivatePool& pool, TensorBlock& block);
  void* Borrow(TensorBlock& block);
  bool TakeAt(PrivatePool& pool, TensorBlock& block, void* address);
  void RecordStream(void* pointer, const TensorBlock& block,
                    c10::cuda::CUDAStream stream);
  void Free(void* pointer, const TensorBlock& block);
  // Takes back the freed blocks that other streams have finished with.
  void Collect();
  // Takes `blocks` at their old addresses. Every block must have been freed.
  void Restore(PrivatePool& pool, const TensorAccounts::Blocks& blocks);

  // Gives back the idle segments of pools that have no users. Returns whether
  // there were any.
  bool ReleaseUnused();

  // Every span, by pool and address.
  std::vector<PoolSpan> Describe();

 private:
  struct OpenedRoute {
    PrivatePool* pool;
    Filter filter;
    std::thread::id thread;
    bool for_capture;
  };
  // A block that record_stream was called on.
  struct RecordedBlock {
    PrivatePool* pool = nullptr;
    bool freed = false;
    std::unordered_set<c10::Stream> unmarked;
    // One for each stream, after the free. c10::Event would call the stream
    // sanitizer, which is Python, under the lock.
    std::vector<std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>> marks;

    bool Finished(bool wait);
  };

  PrivatePool* FindRoute(const KnownStream& stream);
  bool Grow(PrivatePool& pool, const TensorBlock& block);
  bool ReleaseIdleSegments();
  // These need the lock.
  PrivatePool& At(c10::DeviceIndex device, MempoolId_t id);
  void* TakeSpan(PrivatePool& pool, TensorBlock& block);
  void CollectShared(bool wait);

  Captures& captures_;
  HeldSegments& segments_;
  MemoryFraction& fraction_;
  std::atomic<bool> any_route_ = false;

  std::mutex mutex_;
  std::map<std::pair<c10::DeviceIndex, MempoolId_t>, PrivatePool> pools_;
  std::vector<OpenedRoute> routes_;
  std::map<void*, RecordedBlock> shared_;
};

}  // namespace cucache::pytorch
