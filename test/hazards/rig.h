// What the hazard tests share.
#pragma once

#include <cuda_runtime_api.h>

#include <future>
#include <memory>
#include <optional>

#include "cucache/allocator.h"
#include "test/support/catch.h"
#include "test/support/free_mode.h"
#include "tools/standin/standin.h"

// Runs the rest of the test once for each source, with `options` set to it.
#define ON_SOURCES(...)                      \
  cucache::CuAllocatorOptions options;       \
  options.backend = cucache::Backend::kCuda; \
  options.source = GENERATE(__VA_ARGS__);    \
  INFO("source " << cucache::Name(options.source))
#define ON_SPLITTING_SOURCES ON_SOURCES(Source::kSegments, Source::kMapped)
#define ON_EVERY_SOURCE \
  ON_SOURCES(Source::kSegments, Source::kMapped, Source::kDirect)

#define CUDA_OK(...) REQUIRE((__VA_ARGS__) == cudaSuccess)

namespace hazards {

using cucache::CuAllocatorOptions;
using cucache::CuMemoryAllocator;
using cucache::DriverError;
using cucache::FreeMode;
using cucache::MemoryKind;
using cucache::OutOfMemory;
using cucache::Simulator;
using cucache::Source;
using cucache::Status;
using cucache::Stream;
using cucache::StreamRef;
using Call = Simulator::Call;

inline constexpr std::size_t kMiB = std::size_t{1} << 20;
inline constexpr std::size_t kGiB = std::size_t{1} << 30;
// The usual block. With a limit of this, a second user must get the first's.
inline constexpr std::size_t kBytes = 4 * kMiB;

// The thread has ended on return, so it may use Catch's macros.
template <typename Body>
auto OnAnotherThread(Body body) {
  return std::async(std::launch::async, body).get();
}

// An allocator over a new stand-in. At its end nothing may have been used out
// of order, and nothing may be left.
class Rig {
 public:
  explicit Rig(const CuAllocatorOptions& options,
               const cucache::SimulatorOptions& machine = {})
      : sim(standin::Reset(machine)), allocator_(options) {}
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig() {
    sim.SetHook(nullptr);
    sim.ClearFailures();
    CHECK_NOTHROW(allocator_->SelfCheck());
    allocator_.reset();
    CHECK(sim.DescribeViolations() == "");
    CHECK(sim.LiveAllocations() + sim.LiveEvents() + sim.LiveStreams() == 0);
  }

  CuMemoryAllocator& operator*() { return *allocator_; }
  CuMemoryAllocator* operator->() { return &*allocator_; }

  void* Allocate(MemoryKind kind, std::size_t bytes, StreamRef stream = {}) {
    return allocator_->Allocate({bytes, 1, 0, kind, -1, stream});
  }

  Simulator& sim;

 private:
  std::optional<CuMemoryAllocator> allocator_;
};

// The ways to have a stream and to name it.
enum class Form { kStream, kRaw, kPerThread, kLegacy, kPerThreadHandle, kNull };
#define ANY_FORM                                                       \
  GENERATE(Form::kStream, Form::kRaw, Form::kPerThread, Form::kLegacy, \
           Form::kPerThreadHandle, Form::kNull)

// A stream of the current device, in one of those forms.
class User {
 public:
  User(CuMemoryAllocator& allocator, Form form) {
    CUDA_OK(cudaGetDevice(&device_));
    if (form == Form::kStream) {
      ref_ = stream_.emplace(allocator, device_);
      handle_ = ref_.handle();
    } else if (form == Form::kRaw) {
      CUDA_OK(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking));
      raw_.reset(handle_);
      ref_ = handle_;
    } else {
      // Null is the per-thread stream in a file that is built for that.
      handle_ = form == Form::kLegacy ? cudaStreamLegacy : cudaStreamPerThread;
      if (form == Form::kPerThreadHandle) ref_ = handle_;
      if (form == Form::kNull) ref_ = cudaStream_t{};
    }
  }

  operator StreamRef() const { return ref_; }  // NOLINT(*-explicit-*)
  cudaStream_t handle() const { return handle_; }

  // Each queues a kernel, which stays unfinished, and returns `block`.
  void* Write(void* block, std::size_t bytes = kBytes) const {
    return Launch(block, Simulator::Writes(block, bytes));
  }
  void* Read(void* block, std::size_t bytes = kBytes) const {
    return Launch(block, Simulator::Reads(block, bytes));
  }

  // Takes a block, leaves work on it and frees it.
  void* Churn(CuMemoryAllocator& allocator, std::size_t bytes = kBytes) const {
    void* block = Write(allocator.Malloc(bytes, ref_), bytes);
    allocator.Free(block, ref_);
    return block;
  }

 private:
  struct Destroy {
    void operator()(cudaStream_t stream) const { cudaStreamDestroy(stream); }
  };

  void* Launch(void* block, Simulator::Use use) const {
    REQUIRE(standin::Device().Launch(device_, handle_, {use}) ==
            Status::kSuccess);
    return block;
  }

  int device_ = 0;
  cudaStream_t handle_ = nullptr;
  StreamRef ref_ = StreamRef::ThreadDefault();
  std::optional<Stream> stream_;
  std::unique_ptr<CUstream_st, Destroy> raw_;
};

}  // namespace hazards
