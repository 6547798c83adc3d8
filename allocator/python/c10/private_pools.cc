#include "private_pools.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstdio>

namespace cucache::pytorch {
namespace {

// Requests of middling size share a segment. These are PyTorch's own sizes,
// which the allocators that users give to a MemPool are written for.
std::size_t SegmentBytes(std::size_t bytes) {
  namespace sizes = c10::CachingAllocator;
  if (IsSmall(bytes)) return sizes::kSmallBuffer;
  if (bytes < sizes::kMinLargeAlloc) return 2 * sizes::kMinLargeAlloc;
  return RoundUp(bytes, sizes::kRoundLarge);
}

// Null if there is no room.
void* ObtainSegment(CUDAAllocator* source, std::size_t bytes,
                    cudaStream_t stream) {
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed(
      cudaStreamCaptureModeRelaxed);
  if (source != nullptr) return source->raw_alloc_with_stream(bytes, stream);
  void* address = nullptr;
  const cudaError_t error = cudaMalloc(&address, bytes);
  if (error == cudaErrorMemoryAllocation) {
    static_cast<void>(cudaGetLastError());
    return nullptr;
  }
  C10_CUDA_CHECK(error);
  return address;
}

// Destructors call this, so CUDA's errors are only warned of.
void ReturnSegment(CUDAAllocator* source, const PoolSegment& segment) {
  if (source != nullptr) return source->raw_delete(segment.address);
  const c10::cuda::CUDAGuard guard(segment.stream->device);
  // A graph may have been launched on any stream.
  C10_CUDA_CHECK_WARN(cudaDeviceSynchronize());
  C10_CUDA_CHECK_WARN(cudaFree(segment.address));
}

}  // namespace

PrivatePool& PrivatePools::At(c10::DeviceIndex device, MempoolId_t id) {
  PrivatePool& pool = pools_[{device, id}];
  pool.device = device;
  pool.id = id;
  return pool;
}

PrivatePool& PrivatePools::Get(c10::DeviceIndex device, MempoolId_t id) {
  const std::lock_guard lock(mutex_);
  return At(device, id);
}

void PrivatePools::Retain(c10::DeviceIndex device, MempoolId_t id,
                          std::shared_ptr<CUDAAllocator> source) {
  const std::lock_guard lock(mutex_);
  PrivatePool& pool = At(device, id);
  ++pool.users;
  if (source != nullptr) pool.source = std::move(source);
}

void PrivatePools::Release(c10::DeviceIndex device, MempoolId_t id) {
  const std::lock_guard lock(mutex_);
  PrivatePool& pool = At(device, id);
  if (pool.users > 0) --pool.users;
  if (pool.users == 0) pool.scopes.clear();
}

int PrivatePools::Users(c10::DeviceIndex device, MempoolId_t id) {
  const std::lock_guard lock(mutex_);
  return At(device, id).users;
}

void PrivatePools::SetFlag(c10::DeviceIndex device, MempoolId_t id,
                           bool PrivatePool::*flag, bool value) {
  const std::lock_guard lock(mutex_);
  At(device, id).*flag = value;
}

void PrivatePools::OpenRoute(c10::DeviceIndex device, MempoolId_t id,
                             Filter filter) {
  // cucache must hear of a capture before it begins, and this is the only call
  // that comes so early. A graph's filter passes no stream until then, whereas
  // that of use_mem_pool passes any stream of this thread.
  const auto stream = c10::cuda::getCurrentCUDAStream(device);
  const bool for_capture = !filter(stream) || CaptureOf(stream) != 0;
  Collect();
  auto scope = for_capture ? captures_.Begin(device) : nullptr;

  const std::lock_guard lock(mutex_);
  PrivatePool& pool = At(device, id);
  ++pool.users;
  if (for_capture && (pool.scopes.empty() || pool.scopes.back() != scope)) {
    pool.scopes.push_back(std::move(scope));
  }
  routes_.push_back(
      {&pool, std::move(filter), std::this_thread::get_id(), for_capture});
  any_route_ = true;
}

void PrivatePools::CloseRoute(c10::DeviceIndex device, MempoolId_t id) {
  std::unique_lock lock(mutex_);
  const PrivatePool* pool = &At(device, id);
  const auto newest = [&](bool of_this_thread) {
    return std::find_if(routes_.rbegin(), routes_.rend(), [&](auto& route) {
      return route.pool == pool &&
             (!of_this_thread || route.thread == std::this_thread::get_id());
    });
  };
  // Where threads share a pool, each closes the route that it opened.
  auto route = newest(true);
  if (route == routes_.rend()) route = newest(false);
  TORCH_CHECK(route != routes_.rend(),
              "endAllocateToPool: not currently recording to mempool_id");

  const bool for_capture = route->for_capture;
  routes_.erase(std::next(route).base());
  any_route_ = !routes_.empty();
  lock.unlock();
  if (for_capture) captures_.End();
  Collect();
}

PrivatePool* PrivatePools::FindRoute(const KnownStream& stream) {
  const std::lock_guard lock(mutex_);
  for (auto route = routes_.rbegin(); route != routes_.rend(); ++route) {
    if (route->pool->device == stream.device && route->filter(stream.handle)) {
      return route->pool;
    }
  }
  return nullptr;
}

void* PrivatePools::TakeSpan(PrivatePool& pool, TensorBlock& block) {
  const PoolSpan span = pool.spans.Take(block.bytes, block.stream,
                                        IsSmall(block.bytes), pool.no_split);
  if (span.address != nullptr) {
    block.bytes = span.bytes;
    block.pool = &pool;
  }
  return span.address;
}

bool PrivatePools::Grow(PrivatePool& pool, const TensorBlock& block) {
  const std::size_t bytes = SegmentBytes(block.bytes);
  if (!fraction_.Charge(pool.device, bytes)) return false;
  auto refund =
      c10::make_scope_exit([&] { fraction_.Refund(pool.device, bytes); });
  void* address = ObtainSegment(pool.source.get(), bytes, block.stream->handle);
  if (address == nullptr) return false;
  refund.release();
  // Trackers hear of it before any block does. The pool keeps it if they throw.
  const auto add = c10::make_scope_exit([&] {
    const std::lock_guard lock(mutex_);
    pool.spans.Add({static_cast<char*>(address), bytes, block.stream,
                    IsSmall(block.bytes)});
  });
  segments_.Note({pool.device, address, bytes, true}, pool.id);
  return true;
}

void* PrivatePools::Allocate(PrivatePool& pool, TensorBlock& block) {
  do {
    const std::lock_guard lock(mutex_);
    CollectShared(false);
    if (void* pointer = TakeSpan(pool, block)) return pointer;
  } while (Grow(pool, block));
  return nullptr;
}

bool PrivatePools::TakeAt(PrivatePool& pool, TensorBlock& block,
                          void* address) {
  const std::lock_guard lock(mutex_);
  CollectShared(false);
  block.pool = &pool;
  return NumberOf(address) % kAlignment == 0 &&
         pool.spans.TakeAt(static_cast<char*>(address), block.bytes,
                           block.stream);
}

void* PrivatePools::Borrow(TensorBlock& block) {
  const std::lock_guard lock(mutex_);
  for (auto& [key, pool] : pools_) {
    if (!pool.lends) continue;
    if (void* pointer = TakeSpan(pool, block)) return pointer;
  }
  return nullptr;
}

void PrivatePools::RecordStream(void* pointer, const TensorBlock& block,
                                c10::cuda::CUDAStream stream) {
  const std::lock_guard lock(mutex_);
  RecordedBlock& shared = shared_[pointer];
  shared.pool = block.pool;
  shared.unmarked.insert(stream);
}

void PrivatePools::Free(void* pointer, const TensorBlock& block) {
  const std::lock_guard lock(mutex_);
  const auto shared = shared_.find(pointer);
  if (shared == shared_.end()) {
    return block.pool->spans.Give(static_cast<char*>(pointer));
  }
  shared->second.freed = true;
  try {
    CollectShared(false);
  } catch (const c10::Error& error) {
    // Destructors call this. The pools' next request tries again.
    std::fprintf(stderr, "cucache: a freed tensor cannot be reused yet: %s\n",
                 error.what_without_backtrace());
  }
}

void PrivatePools::Collect() {
  const std::lock_guard lock(mutex_);
  CollectShared(false);
}

// Events can be neither recorded nor asked about during a capture, so a shared
// block that is freed in one stays out of use until it has ended.
void PrivatePools::CollectShared(bool wait) {
  if (shared_.empty()) return;
  captures_.IfNone([&] {
    for (auto entry = shared_.begin(); entry != shared_.end();) {
      RecordedBlock& block = entry->second;
      if (block.freed && block.Finished(wait)) {
        block.pool->spans.Give(static_cast<char*>(entry->first));
        entry = shared_.erase(entry);
      } else {
        ++entry;
      }
    }
  });
}

bool PrivatePools::RecordedBlock::Finished(bool wait) {
  // A stream stays unmarked until it has its event, for CUDA may fail.
  for (; !unmarked.empty(); unmarked.erase(unmarked.begin())) {
    const c10::Stream stream = *unmarked.begin();
    const c10::cuda::CUDAGuard guard(stream.device_index());
    cudaEvent_t mark = nullptr;
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&mark, cudaEventDisableTiming));
    marks.emplace_back(mark, cudaEventDestroy);
    C10_CUDA_CHECK(cudaEventRecord(mark, c10::cuda::CUDAStream(stream)));
  }
  return std::all_of(marks.begin(), marks.end(), [&](const auto& mark) {
    const cudaError_t error =
        wait ? cudaEventSynchronize(mark.get()) : cudaEventQuery(mark.get());
    if (error == cudaErrorNotReady) {
      static_cast<void>(cudaGetLastError());
      return false;
    }
    C10_CUDA_CHECK(error);
    return true;
  });
}

void PrivatePools::Restore(PrivatePool& pool,
                           const TensorAccounts::Blocks& blocks) {
  const std::lock_guard lock(mutex_);
  CollectShared(true);
  for (const auto& [pointer, block] : blocks) {
    TORCH_CHECK(pool.spans.TakeAt(static_cast<char*>(pointer), block.bytes,
                                  block.stream),
                "cucache cannot restore the pool's checkpoint: the block at ",
                pointer, " is still in use, or has been given back.");
  }
}

bool PrivatePools::ReleaseUnused() {
  bool any = false;
  captures_.Settle();
  captures_.ReleaseIfNone([&] { any = ReleaseIdleSegments(); });
  return any;
}

bool PrivatePools::ReleaseIdleSegments() {
  struct Idle {
    const PrivatePool* pool;
    std::shared_ptr<CUDAAllocator> source;
    std::vector<PoolSegment> segments;
  };
  std::vector<Idle> all;
  {
    const std::lock_guard lock(mutex_);
    CollectShared(true);
    for (auto& [key, pool] : pools_) {
      if (pool.users > 0) continue;
      std::vector<PoolSegment> segments = pool.spans.RemoveIdle();
      if (segments.empty()) continue;
      all.push_back({&pool, pool.source, std::move(segments)});
      if (pool.spans.by_address().empty()) pool.source = nullptr;
    }
  }
  for (const auto& [pool, source, segments] : all) {
    for (const PoolSegment& segment : segments) {
      segments_.Note({pool->device, segment.address, segment.bytes, false},
                     pool->id);
      ReturnSegment(source.get(), segment);
      fraction_.Refund(pool->device, segment.bytes);
    }
  }
  return !all.empty();
}

std::vector<PoolSpan> PrivatePools::Describe() {
  const std::lock_guard lock(mutex_);
  std::vector<PoolSpan> all;
  for (const auto& [key, pool] : pools_) {
    for (const auto& entry : pool.spans.by_address())
      all.push_back(entry.second);
  }
  return all;
}

}  // namespace cucache::pytorch
