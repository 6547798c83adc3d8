// The ways to tell cucache which stream uses a block. docs/streams.md says what
// each guarantees.
#pragma once

#include <memory>

#include "cucache/export.h"
#include "cucache/types.h"

namespace cucache {

namespace detail {
struct StreamState;
}

// A stream whose end cucache hears of, so that a cached Malloc only asks
// whether it is capturing, and Free asks nothing. It may be used from any
// thread, and may outlive its allocator.
class CUCACHE_API Stream {
 public:
  // Creates a non-blocking stream on the current device.
  Stream();
  // Creates one with `allocator`'s driver, on `device` or else on the device
  // that serves the allocator's calls without a stream.
  explicit Stream(CuMemoryAllocator& allocator, int device = -1);
  // Borrows `handle`, which must outlive this object. Throws InvalidArgument
  // for a default stream's handle.
  explicit Stream(StreamHandle handle);
  Stream(CuMemoryAllocator& allocator, StreamHandle handle);

  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  StreamHandle handle() const;
  int device() const;
  // Waits for the work queued so far.
  void Synchronize() const;

 private:
  friend class StreamRef;
  std::unique_ptr<detail::StreamState> state_;
};

// A stream argument in any form. It owns nothing, and stays valid when the
// Stream that it names is moved.
class CUCACHE_API StreamRef {
 public:
  enum class Form {
    kThreadDefault,  // See ThreadDefault().
    kStream,         // A cucache::Stream.
    kRaw,            // A cudaStream_t, default handles included.
    kNone,           // No stream, so the free mode decides.
    kSynchronous,    // Any stream: see Synchronous().
    kDeferred,       // Any stream: see Deferred().
  };

  constexpr StreamRef() = default;
  StreamRef(const Stream& stream)  // NOLINT(google-explicit-constructor)
      : pointer_(stream.state_.get()),
        form_(stream.state_ ? Form::kStream : Form::kNone) {}
  constexpr StreamRef(StreamHandle raw)  // NOLINT(google-explicit-constructor)
      : pointer_(raw), form_(Form::kRaw) {}

  // The calling thread's default stream, whether that is the legacy or the
  // per-thread one. It is a promise that the latter is captured only inside a
  // GraphScope, so a cached call makes no CUDA call.
  static constexpr StreamRef ThreadDefault() {
    return StreamRef(Form::kThreadDefault);
  }

  // cudaMalloc's and cudaFree's guarantees: Malloc returns memory that no work
  // is using, and Free waits for the block's device.
  static constexpr StreamRef Synchronous() {
    return StreamRef(Form::kSynchronous);
  }

  // As safe as Synchronous(), but Free holds the block back, and waits for the
  // device only once in many frees.
  static constexpr StreamRef Deferred() { return StreamRef(Form::kDeferred); }

  // This, or `fallback` if this is no stream.
  constexpr StreamRef Or(StreamRef fallback) const {
    return form_ != Form::kNone ? *this : fallback;
  }

  constexpr Form form() const { return form_; }
  // Whether it is Synchronous() or Deferred(), which stand for every stream.
  constexpr bool any_stream() const { return form_ >= Form::kSynchronous; }
  // What to launch work on; null unless the form is kStream or kRaw.
  StreamHandle handle() const;
  // The same, inline, where the form is not kStream.
  StreamHandle raw() const { return static_cast<StreamHandle>(pointer_); }
  // Null unless the form is kStream.
  detail::StreamState* state() const {
    return form_ == Form::kStream ? static_cast<detail::StreamState*>(pointer_)
                                  : nullptr;
  }

  friend constexpr bool operator==(StreamRef a, StreamRef b) {
    return a.pointer_ == b.pointer_ && a.form_ == b.form_;
  }
  friend constexpr bool operator!=(StreamRef a, StreamRef b) {
    return !(a == b);
  }

 private:
  constexpr explicit StreamRef(Form form) : form_(form) {}

  void* pointer_ = nullptr;
  Form form_ = Form::kNone;
};

}  // namespace cucache
