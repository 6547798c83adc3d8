// Watches an unchanged program's graph captures begin and end.
//
// A wait for the device, on any thread, ruins a capture. Such a program opens
// no GraphScope, so the capture gate is shut for it here. A free that would
// have waited then holds its block back instead.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <thread>

#include "adapters/error_codes.h"
#include "adapters/intercept_captures.h"
#include "adapters/intercepted.h"
#include "api/state.h"
#include "base/fork.h"
#include "cucache/allocator.h"
#include "driver/cuda/runtime.h"
#include "order/capture_gate.h"

namespace cucache::detail {
namespace {

// The captures for which the gate is shut, by the stream on which each began.
class WatchedCaptures {
 public:
  void Add(cudaStream_t stream, int device, cudaStreamCaptureMode mode) {
    std::list<Open> added;  // The gate shuts and reopens without the lock.
    added.emplace_back(OriginOf(stream), device, mode);
    const std::lock_guard lock(mutex_);
    open_.splice(open_.begin(), added);
  }

  bool Contains(cudaStream_t stream) {
    const std::lock_guard lock(mutex_);
    return Find(stream) != open_.end();
  }

  void Remove(cudaStream_t stream) {
    std::list<Open> removed;
    const std::lock_guard lock(mutex_);
    if (const auto found = Find(stream); found != open_.end()) {
      removed.splice(removed.end(), open_, found);
    }
  }

  // The rule of cudaThreadExchangeStreamCaptureMode, for a thread in `mode`.
  bool Restrict(cudaStreamCaptureMode mode) {
    if (mode == cudaStreamCaptureModeRelaxed) return false;
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(open_, [&](const Open& capture) {
      return capture.thread == std::this_thread::get_id()
                 ? capture.mode != cudaStreamCaptureModeRelaxed
                 : capture.mode == cudaStreamCaptureModeGlobal &&
                       mode == cudaStreamCaptureModeGlobal;
    });
  }

 private:
  // cudaStreamPerThread is another stream on each thread.
  using Origin = std::pair<cudaStream_t, std::thread::id>;
  static Origin OriginOf(cudaStream_t stream) {
    return {stream, stream == cudaStreamPerThread ? std::this_thread::get_id()
                                                  : std::thread::id()};
  }

  struct Open {
    Open(Origin where, int device, cudaStreamCaptureMode how)
        : origin(std::move(where)), mode(how), closure(device) {}

    Origin origin;
    cudaStreamCaptureMode mode;
    std::thread::id thread = std::this_thread::get_id();
    CaptureGate::Closure closure;
  };

  // The newest, which is the one that failed if the stream was begun twice.
  std::list<Open>::iterator Find(cudaStream_t stream) {
    return std::ranges::find(open_, OriginOf(stream), &Open::origin);
  }

  std::mutex mutex_;
  std::list<Open> open_;
};

WatchedCaptures& Watched() { return OfThisProcess<WatchedCaptures>(); }

int DeviceOf(cudaStream_t stream) {
  Driver& driver = *GetDriver(Backend::kCuda);
  int device = 0;
  if (IsDefaultStream(stream)) {
    if (driver.CurrentDevice(&device) == Status::kSuccess) return device;
  } else if (
      // To ask a capturing stream for its device would ruin that capture.
      CheckNotCapturing(driver, 0, stream) == Status::kSuccess &&
      driver.StreamDevice(stream, &device) == Status::kSuccess) {
    return device;
  }
  return CaptureGate::kAnyDevice;
}

// The gate is shut first, which lets any wait in progress finish.
template <typename Begin>
cudaError_t BeginWatched(cudaStream_t stream, cudaStreamCaptureMode mode,
                         Begin begin) {
  cudaError_t error =
      Guarded([&] { Watched().Add(stream, DeviceOf(stream), mode); });
  if (error != cudaSuccess) return error;
  error = begin();
  if (error != cudaSuccess) Watched().Remove(stream);
  return error;
}

bool StillCapturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  return cudaStreamIsCapturing(stream, &status) == cudaSuccess &&
         status != cudaStreamCaptureStatusNone;
}

// Keeps the promise of long_lived_streams for a program that cannot.
void EndPromise(cudaStream_t stream) {
  for (const auto& allocator : AllocatorsOnCuda()) {
    allocator->ForgetStream(stream);
  }
}

}  // namespace

bool CaptureForbidsAllocation() {
  if (!CaptureGate::IsShut()) return false;
  return Watched().Restrict(
      cuda::CaptureModeGuard(cudaStreamCaptureModeRelaxed).previous());
}

}  // namespace cucache::detail

namespace detail = cucache::detail;

cudaError_t cucacheIntercept_cudaStreamBeginCapture(
    cudaStream_t stream, cudaStreamCaptureMode mode,
    Real_cudaStreamBeginCapture* real) noexcept {
  return detail::BeginWatched(stream, mode, [&] { return real(stream, mode); });
}

cudaError_t cucacheIntercept_cudaStreamBeginCaptureToGraph(
    cudaStream_t stream, cudaGraph_t graph, const cudaGraphNode_t* nodes,
    const void* edges, size_t count, cudaStreamCaptureMode mode,
    Real_cudaStreamBeginCaptureToGraph* real) noexcept {
  return detail::BeginWatched(stream, mode, [&] {
    return real(stream, graph, nodes, edges, count, mode);
  });
}

cudaError_t cucacheIntercept_cudaStreamEndCapture(
    cudaStream_t stream, cudaGraph_t* graph,
    Real_cudaStreamEndCapture* real) noexcept {
  const cudaError_t error = real(stream, graph);
  // A ruined capture ends with an error, while one that the wrong thread tries
  // to end goes on.
  if (error == cudaSuccess ||
      (detail::Watched().Contains(stream) && !detail::StillCapturing(stream))) {
    detail::Watched().Remove(stream);
  }
  return error;
}

cudaError_t cucacheIntercept_cudaStreamBeginCapture_ptsz(
    cudaStream_t stream, cudaStreamCaptureMode mode,
    Real_cudaStreamBeginCapture* real) noexcept {
  return cucacheIntercept_cudaStreamBeginCapture(
      detail::ExplicitPerThread(stream), mode, real);
}

cudaError_t cucacheIntercept_cudaStreamBeginCaptureToGraph_ptsz(
    cudaStream_t stream, cudaGraph_t graph, const cudaGraphNode_t* nodes,
    const void* edges, size_t count, cudaStreamCaptureMode mode,
    Real_cudaStreamBeginCaptureToGraph* real) noexcept {
  return cucacheIntercept_cudaStreamBeginCaptureToGraph(
      detail::ExplicitPerThread(stream), graph, nodes, edges, count, mode,
      real);
}

cudaError_t cucacheIntercept_cudaStreamEndCapture_ptsz(
    cudaStream_t stream, cudaGraph_t* graph,
    Real_cudaStreamEndCapture* real) noexcept {
  return cucacheIntercept_cudaStreamEndCapture(
      detail::ExplicitPerThread(stream), graph, real);
}

cudaError_t cucacheIntercept_cudaStreamDestroy(
    cudaStream_t stream, Real_cudaStreamDestroy* real) noexcept {
  const cudaError_t ours = detail::Guarded([&] { detail::EndPromise(stream); });
  if (ours != cudaSuccess) return ours;
  const bool watched = detail::Watched().Contains(stream);
  const cudaError_t error = real(stream);
  if (watched && error == cudaSuccess) detail::Watched().Remove(stream);
  return error;
}
