#include "streams.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

#include "cucache/driver.h"

namespace cucache::pytorch {

// Of a stream that was first allocated on during a capture. It equals no real
// id.
constexpr unsigned long long kUnknownId = ~0ULL;

KnownStreams::KnownStreams(Captures& captures) : captures_(captures) {
  for (std::size_t device = 0; device < legacy_.size(); ++device) {
    legacy_[device].device = static_cast<c10::DeviceIndex>(device);
    // PyTorch's stream 0 is the legacy one on every thread. Naming it so gives
    // the forward and the backward pass one cache.
    legacy_[device].name = cudaStreamLegacy;
  }
}

KnownStream& KnownStreams::Find(c10::DeviceIndex device, cudaStream_t handle,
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

void KnownStreams::CatchUp(KnownStream& stream) {
  const auto catch_up = [&] {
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
  };
  const auto put_off = [&] {
    if (stream.id == 0) stream.id = kUnknownId;
  };
  // Asking a capturing stream for its id would ruin the capture, which the
  // stream's owner may have begun without PyTorch.
  captures_.IfNone(
      [&] { CaptureOf(stream.handle) == 0 ? catch_up() : put_off(); }, put_off);
}

void KnownStreams::Record(void* pointer, const KnownStream& reader) {
  // The legacy stream's handle means the current device's.
  const c10::cuda::CUDAGuard guard(reader.device);
  if (!reader.external || IsDefaultStream(reader.handle)) {
    return RecordStream(pointer, reader.name);
  }
  const std::lock_guard lock(mutex_);
  any_readers_ = true;
  try {
    RecordStream(
        pointer,
        readers_[pointer].try_emplace(&reader, reader.handle).first->second);
  } catch (const DriverError& error) {
    if (error.status() != Status::kCaptureUnsupported) throw;
    RecordStream(pointer, StreamRef::Deferred());  // It is any stream, then.
  }
}

void KnownStreams::Free(void* pointer, KnownStream& stream) {
  if (any_readers_) [[unlikely]] {
    const std::lock_guard lock(mutex_);
    readers_.erase(pointer);
    any_readers_ = !readers_.empty();
  }
  if (!stream.external) return captures_.Free(pointer, stream.name);
  const std::lock_guard lock(mutex_);
  stream.unreturned.push_back(pointer);
}

bool KnownStreams::FreeUnreturned() {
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
