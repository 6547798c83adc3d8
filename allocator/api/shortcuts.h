// How a hit gets from its stream argument to a heap and a lane's name, with no
// lock, and with no CUDA call or the fewest. A shortcut is only a guess: if it
// is wrong the heap does not know the name, or the pointer, and the call takes
// the slow function.
#pragma once

#include <array>
#include <atomic>

#include "order/this_thread.h"
#include "pool/pool.h"

namespace cucache::detail {

struct Shortcut {
  Pool* pool = nullptr;  // Null if there is none.
  StreamKey name = 0;
};

// Device memory's pools, once they exist.
class Shortcuts {
 public:
  enum class Call { kMalloc, kFree };

  explicit Shortcuts(const CuAllocatorOptions& options);

  template <Call kCall>
  [[gnu::always_inline]] Shortcut For(StreamRef stream) const {
    switch (stream.form()) {
      case StreamRef::Form::kThreadDefault:
        if (Pool* pool = Load(serving_); pool || kCall == Call::kMalloc)
            [[likely]] {
          return {pool, this_thread.key};
        }
        // Free finds its device from the pointer, so it can afford a guess.
        return {Load(streamless_[Slot(this_thread.device)]), this_thread.key};
      case StreamRef::Form::kStream:
        if (kCall == Call::kMalloc && !long_lived_) return {};
        return Of(*stream.state());
      case StreamRef::Form::kRaw:
        return ForHandle(stream.raw());
      default:
        return {};
    }
  }

  // The same for an effective stream, with the questions to CUDA that it takes.
  // The name of a raw stream is given even if the guess at its pool is wrong,
  // so that CUDA need not be asked twice.
  template <Call kCall>
  [[gnu::always_inline]] Shortcut Ask(StreamRef stream,
                                      Devices& devices) const {
    if (stream.any_stream()) {
      if (kCall == Call::kMalloc) return AskForIdle(devices);
      if (stream != StreamRef::Deferred()) return {};
      return {Load(by_device_[Slot(this_thread.device)]), kDeviceKey};
    }
    const Shortcut known = For<kCall>(stream);
    if (known.pool != nullptr) return known;
    if (const StreamState* state = stream.state()) {
      const Shortcut own = Of(*state);
      return own.pool != nullptr &&
                     CheckNotCapturing(*state->timeline->driver(),
                                       state->device,
                                       state->handle) == Status::kSuccess
                 ? own
                 : Shortcut{};
    }
    return AskCuda(kCall, stream, devices);
  }

  void Add(Pool& pool, Devices& devices);
  void Clear();

 private:
  static constexpr unsigned kSlots = 16;

  [[gnu::always_inline]] Shortcut ForHandle(StreamHandle handle) const {
    if (handle == LegacyStream()) return {Load(only_), kDefaultsKey};
    if (!long_lived_) return {};  // CUDA must be asked about it.
    if (IsDefaultStream(handle)) return {Load(only_), this_thread.key};
    return {Load(by_device_[Slot(this_thread.device)]), NameOfHandle(handle)};
  }

  Shortcut Of(const StreamState& stream) const {
    return {Load(by_device_[Slot(stream.device)]), stream.key};
  }

  Shortcut AskForIdle(Devices& devices) const {
    Pool* pool = Load(serving_);
    if (pool == nullptr && follows_device_) pool = OfCurrentDevice(devices);
    return {pool != nullptr && devices.InSameContext(pool->device()) ? pool
                                                                     : nullptr,
            kIdleKey};
  }
  Shortcut AskCuda(Call call, StreamRef stream, Devices& devices) const;
  Pool* OfCurrentDevice(Devices& devices) const;

  static unsigned Slot(int device) {
    return static_cast<unsigned>(device) % kSlots;
  }
  static Pool* Load(const std::atomic<Pool*>& pool) {
    return pool.load(std::memory_order_acquire);
  }

  // The pool of a call without a stream, unless that varies from call to call.
  std::atomic<Pool*> serving_{nullptr};
  // If there is one device, so that a default handle can mean no other.
  std::atomic<Pool*> only_{nullptr};
  std::array<std::atomic<Pool*>, kSlots> by_device_{};
  std::array<std::atomic<Pool*>, kSlots> streamless_{};
  const bool long_lived_;
  const bool waits_;  // No stream means Synchronous().
  const bool follows_device_;
};

}  // namespace cucache::detail
