// PyTorch's streams, and how each is named to cucache.
#pragma once

#include <c10/cuda/CUDAStream.h>

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "captures.h"
#include "cucache/allocator.h"

namespace cucache::pytorch {

// A stream that PyTorch has allocated on. It is never deleted.
struct KnownStream {
  c10::DeviceIndex device = 0;
  cudaStream_t handle = nullptr;  // As PyTorch spells it.
  StreamRef name;                 // As cucache does.
  // PyTorch never destroys the streams that it makes, so cucache can borrow
  // them, and then makes no CUDA call on a hit.
  std::optional<Stream> borrowed;

  // An ExternalStream may be destroyed before its tensors are, so its handle
  // is used only while PyTorch is allocating on it. Blocks that are freed wait
  // in `unreturned` until then.
  bool external = false;
  unsigned long long id = 0;  // CUDA's, when the handle was last used.
  std::vector<void*> unreturned;
};

class KnownStreams {
 public:
  explicit KnownStreams(Captures& captures);

  KnownStream& Find(c10::cuda::CUDAStream stream) {
    return stream.id() == 0 ? legacy_[stream.device_index()]
                            : Find(stream.device_index(), stream.stream(),
                                   !IsExternal(stream));
  }
  // Unless `pytorch_owns` it, or has said so before, a handle is external.
  KnownStream& Find(c10::DeviceIndex device, cudaStream_t handle,
                    bool pytorch_owns = false);

  // Call before each allocation on an external stream.
  void CatchUp(KnownStream& stream);

  void Record(void* pointer, const KnownStream& reader);
  void Free(void* pointer, KnownStream& stream);
  // Waits for the device to free the unreturned blocks of every external
  // stream. Returns whether there were any.
  bool FreeUnreturned();

 private:
  // The id of an external stream is its handle.
  static bool IsExternal(c10::cuda::CUDAStream stream) {
    return stream.id() == reinterpret_cast<c10::StreamId>(stream.stream());
  }

  Captures& captures_;
  std::array<KnownStream, C10_COMPILE_TIME_MAX_GPUS> legacy_;

  std::mutex mutex_;  // Guards the maps, and each stream's `unreturned`.
  std::map<std::pair<c10::DeviceIndex, cudaStream_t>, KnownStream> created_;
  // An external stream that reads a tensor need outlive only the tensor, and
  // cucache may be given the block later than that. So it is borrowed until the
  // tensor dies, which marks its work.
  std::map<void*, std::map<const KnownStream*, Stream>> readers_;
  std::atomic<bool> any_readers_ = false;
};

}  // namespace cucache::pytorch
