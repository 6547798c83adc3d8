#include "tools/probe/verify/client.h"

namespace verify {

constexpr int kRequestsPerOverlap = 5;

void Client::CloseStream(cudaStream_t stream) {
  if (stream == cudaStreamLegacy || stream == cudaStreamPerThread) return;
  Must(cudaStreamDestroy(stream), "destroy a stream");
}

void* FaultyClient::Malloc(std::size_t bytes, cudaStream_t stream) {
  // Without a fault no lock is taken, so the allocator's threads race freely.
  if (fault_ == Fault::kNone) return sound_.Malloc(bytes, stream);
  const std::lock_guard lock(mutex_);
  if (const auto fit = freed_.lower_bound(bytes); fit != freed_.end()) {
    return freed_.extract(fit).mapped();
  }
  if (fault_ == Fault::kOverlap && ++requests_ % kRequestsPerOverlap == 0) {
    for (const auto& [live, size] : sizes_) {
      if (size >= bytes && overlapped_.insert(live).second) return live;
    }
  }
  void* const pointer = sound_.Malloc(bytes, stream);
  sizes_[pointer] = bytes;
  return pointer;
}

void FaultyClient::Free(void* pointer, cudaStream_t stream) {
  if (fault_ == Fault::kNone) return sound_.Free(pointer, stream);
  const std::lock_guard lock(mutex_);
  if (fault_ == Fault::kOrdering) {
    freed_.emplace(sizes_.at(pointer), pointer);
  } else if (overlapped_.count(pointer) == 0) {
    sizes_.erase(pointer);
    sound_.Free(pointer, stream);
  }
}

void FaultyClient::RecordStream(void* pointer, cudaStream_t stream) {
  const auto kept_for_good = [&] {
    const std::lock_guard lock(mutex_);
    return fault_ == Fault::kOrdering || overlapped_.count(pointer) != 0;
  };
  if (fault_ == Fault::kNone || !kept_for_good()) {
    sound_.RecordStream(pointer, stream);
  }
}

}  // namespace verify
