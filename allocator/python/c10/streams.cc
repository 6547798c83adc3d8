#include "streams.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

namespace cucache::pytorch {

// Of a stream that was first seen during a capture. It equals no real id.
constexpr unsigned long long kUnknownId = ~0ULL;

Streams::Streams(Captures& captures) : captures_(captures) {
  for (std::size_t device = 0; device < legacy_.size(); ++device) {
    legacy_[device].device = static_cast<c10::DeviceIndex>(device);
    // PyTorch's stream 0 is the legacy one on every thread. Naming it so gives
    // the forward and the backward pass one cache.
    legacy_[device].name = cudaStreamLegacy;
  }
}

KnownStream& Streams::Find(c10::DeviceIndex device, cudaStream_t handle,
                           bool pytorch_owns) {
  if (handle == nullptr || handle == cudaStreamLegacy) return legacy_[device];
  const std::lock_guard lock(mutex_);
  if (const auto found = created_.find({device, handle});
      found != created_.end()) {
    return found->second;
  }
  KnownStream stream;
  stream.device = device;
  stream.handle = handle;
  stream.external = !pytorch_owns;
  if (stream.external && captures_.any()) stream.id = kUnknownId;
  stream.name = handle;
  try {
    if (pytorch_owns) stream.name = stream.borrowed.emplace(handle);
  } catch (const DriverError& error) {
    // CUDA will not say which device a capturing stream is on. The raw handle
    // is as safe, at a few more calls.
    if (error.status() != Status::kCaptureUnsupported) throw;
  }
  return created_[{device, handle}] = std::move(stream);
}

void Streams::CatchUp(KnownStream& stream) {
  // Asking a capturing stream for its id would ruin the capture.
  captures_.IfNone([&] {
    unsigned long long id = 0;
    C10_CUDA_CHECK(cudaStreamGetId(stream.handle, &id));
    if (stream.id != 0 && stream.id != id) {
      // A new stream has the handle of a destroyed one, whose work may still
      // be running. Once that has finished, the two can pass for one.
      const c10::cuda::CUDAGuard guard(stream.device);
      C10_CUDA_CHECK(cudaDeviceSynchronize());
    }
    stream.id = id;

    std::vector<void*> blocks;
    {
      const std::lock_guard lock(mutex_);
      blocks.swap(stream.unreturned);
    }
    for (void* block : blocks) FreeNoThrow(block, stream.name);
  });
}

void Streams::Free(void* pointer, KnownStream& stream) {
  if (!stream.external) {
    FreeNoThrow(pointer, stream.name);
    return;
  }
  const std::lock_guard lock(mutex_);
  stream.unreturned.push_back(pointer);
}

bool Streams::FreeUnreturned() {
  std::vector<void*> blocks;
  {
    const std::lock_guard lock(mutex_);
    for (auto& [key, stream] : created_) {
      blocks.insert(blocks.end(), stream.unreturned.begin(),
                    stream.unreturned.end());
      stream.unreturned.clear();
    }
  }
  for (void* block : blocks) FreeNoThrow(block, StreamRef::Synchronous());
  return !blocks.empty();
}

}  // namespace cucache::pytorch
