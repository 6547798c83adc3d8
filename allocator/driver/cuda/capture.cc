#include "driver/cuda/capture.h"

#include "driver/cuda/calls.h"

namespace cucache::detail::cuda {
namespace {

bool LacksContext(CUresult result) {
  return result == CUDA_ERROR_INVALID_CONTEXT ||
         result == CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

// Whether a capture bars the current device's legacy stream, as the error
// kCaptureImplicit. The driver API is asked, which spares the last-error slot,
// unless the runtime has yet to give the thread a context.
Status QueryLegacyStream() {
  const EntryPoints& api = Runtime::api();
  if (api.contexts) {
    CUstreamCaptureStatus unused{};
    const CUresult result = api.is_capturing(CU_STREAM_LEGACY, &unused);
    if (!LacksContext(result)) return ToStatus(result);
  }
  cudaStreamCaptureStatus unused{};
  return ToStatus(cudaStreamIsCapturing(cudaStreamLegacy, &unused));
}

[[gnu::noinline]] Status DescribeCapture(int device, StreamHandle stream,
                                         CaptureInfo* info) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  const Status status =
      OnStream(IsDefaultStream(stream) ? device : -1, stream, [&] {
        return Explicit(stream) == LegacyStream()
                   ? QueryLegacyStream()
                   : ToStatus(cudaStreamGetCaptureInfo(stream, &capture, &id));
      });
  const bool barred = status == Status::kCaptureImplicit;
  if (Failed(status) && !barred) return status;
  const bool active = !barred && capture == cudaStreamCaptureStatusActive;
  *info = {barred || capture != cudaStreamCaptureStatusNone, active ? id : 0};
  return Status::kSuccess;
}

Status Attach(cudaStream_t stream, std::shared_ptr<void> token) {
  using Token = std::shared_ptr<void>;
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  Status status =
      ToStatus(cudaStreamGetCaptureInfo(stream, &capture, nullptr, &graph));
  if (Failed(status)) return status;
  if (capture != cudaStreamCaptureStatusActive) {
    return Status::kCaptureInvalidated;
  }
  auto* held = new Token(std::move(token));
  cudaUserObject_t object = nullptr;
  status = ToStatus(cudaUserObjectCreate(
      &object, held, [](void* data) { delete static_cast<Token*>(data); }, 1,
      cudaUserObjectNoDestructorSync));
  if (Failed(status)) {
    delete held;
    return status;
  }
  status = ToStatus(
      cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  if (Failed(status)) ToStatus(cudaUserObjectRelease(object, 1));
  return status;
}

}  // namespace

Status QueryStreamCapture(int device, StreamHandle stream, CaptureInfo* info) {
  // Hits ask this, and the usual answer needs no context to be entered.
  const bool direct = Runtime::HasDriverApi() &&
                      (!IsDefaultStream(stream) ||
                       (stream == LegacyStream() && Runtime::devices() == 1));
  if (direct) [[likely]] {
    CUstreamCaptureStatus capture{};
    const CUresult result = Runtime::api().is_capturing(stream, &capture);
    if (result == CUDA_SUCCESS && capture == CU_STREAM_CAPTURE_STATUS_NONE) {
      *info = {};
      return Status::kSuccess;
    }
    if (result != CUDA_SUCCESS && !LacksContext(result) &&
        result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
      return ToStatus(result);
    }
  }
  return DescribeCapture(device, stream, info);
}

Status AttachToStreamCapture(int device, StreamHandle stream,
                             std::shared_ptr<void> token) {
  return OnStream(IsDefaultStream(stream) ? device : -1, stream, [&] {
    const CaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    return Attach(Explicit(stream), std::move(token));
  });
}

}  // namespace cucache::detail::cuda
