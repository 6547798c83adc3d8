// Tells cucache when PyTorch may be capturing a graph.
#pragma once

#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/ScopeExit.h>

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "cucache/allocator.h"

namespace cucache::pytorch {

// The id of the capture that `stream` is in, or 0. PyTorch never captures its
// default stream, about which CUDA cannot always be asked.
inline unsigned long long CaptureOf(cudaStream_t stream) {
  if (stream == nullptr) return 0;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  if (cudaStreamGetCaptureInfo(stream, &status, &id) != cudaSuccess) {
    static_cast<void>(cudaGetLastError());
  }
  return status == cudaStreamCaptureStatusActive ? id : 0;
}

// A device's GraphScope is open from its first capture until no device has any,
// so that cucache does nothing that would ruin one. A graph's tensors are in
// its private pool, which cucache sees as live. What the scope keeps is
// whatever else is allocated in a capture, by CuPy or an extension.
class Captures {
 public:
  // Returns the scope, which must live as long as the graph.
  std::shared_ptr<GraphScope> Begin(c10::DeviceIndex device) {
    const c10::cuda::CUDAGuard guard(device);
    std::unique_lock lock(mutex_);
    released_.wait(lock, [&] { return releases_ == 0; });
    if (!scopes_.contains(device)) {
      scopes_.emplace(device, std::make_shared<GraphScope>());
      opened_in_ = round_;
    }
    if (!lingering_.exchange(false)) ++count_;
    return scopes_[device];
  }

  // PyTorch 2.12 closes a graph's route and opens another around a conditional
  // node, in mid-capture. So the last capture lingers while the current stream
  // is in one, until Begin takes it over or Settle finds that it has ended.
  void End() {
    const bool goes_on = CaptureOf(c10::cuda::getCurrentCUDAStream()) != 0;
    const std::lock_guard lock(mutex_);
    lingering_ = count_ == 1 && goes_on;
    if (lingering_ || count_ == 0 || --count_ > 0) return;
    for (const auto& entry : std::exchange(scopes_, {})) entry.second->Close();
    ++round_;
    for (const auto& [pointer, stream] : std::exchange(postponed_, {})) {
      FreeNoThrow(pointer, stream);
    }
  }

  void Settle() {
    if (lingering_.exchange(false)) End();
  }

  bool any() const { return count_ > 0; }

  // A scope would keep whatever its own thread frees, whereas PyTorch reuses
  // an older tensor that dies during a capture. So that free comes after it.
  void Free(void* pointer, StreamRef stream) {
    if (any() && opened_in_ == round_) [[unlikely]] {
      Settle();
      const std::lock_guard lock(mutex_);
      if (any()) {
        postponed_.emplace_back(pointer, stream);
        return;
      }
    }
    FreeNoThrow(pointer, stream);
  }

  // Runs `action` unless there is a capture, and then `otherwise`. None can
  // begin or end meanwhile.
  template <typename Action, typename Otherwise = void (*)()>
  void IfNone(
      Action action, Otherwise otherwise = [] {}) {
    const std::lock_guard lock(mutex_);
    count_ == 0 ? action() : otherwise();
  }

  // The same for giving memory back, which is slow and may call Python. So no
  // lock is held, and only a capture that is to begin has to wait.
  template <typename Release>
  void ReleaseIfNone(Release release) {
    bool none = false;
    IfNone([&] { none = ++releases_ > 0; });
    if (!none) return;
    const auto done = c10::make_scope_exit([&] {
      const std::lock_guard lock(mutex_);
      if (--releases_ == 0) released_.notify_all();
    });
    release();
  }

 private:
  std::mutex mutex_;
  int releases_ = 0;  // In progress.
  std::condition_variable released_;
  std::atomic<int> count_ = 0;
  std::atomic<bool> lingering_ = false;
  std::map<c10::DeviceIndex, std::shared_ptr<GraphScope>> scopes_;
  // Counts the times that the scopes have closed, and so tells whether this
  // thread has one open.
  std::atomic<unsigned> round_ = 1;
  static inline thread_local unsigned opened_in_ = 0;
  std::vector<std::pair<void*, StreamRef>> postponed_;
};

}  // namespace cucache::pytorch
