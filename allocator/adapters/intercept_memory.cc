// What becomes of an unchanged program's calls about memory and devices.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdlib>

#include "adapters/error_codes.h"
#include "adapters/intercept_captures.h"
#include "adapters/intercepted.h"
#include "adapters/order.h"
#include "adapters/wrap.h"
#include "api/state.h"
#include "driver/cuda/runtime.h"
#include "order/capture_gate.h"
#include "report/program.h"
#include "report/usage_mirror.h"

namespace cucache::detail {
namespace {

// A failure of ours is in cucache's slot, and CUDA has no way to set its own.
cudaError_t EitherError(cudaError_t cuda, cudaError_t ours) {
  return cuda != cudaSuccess ? cuda : ours;
}

// Ends a call that may have changed the pool. CUDA keeps only the last error,
// so a failure of ours replaces one that is in its slot.
cudaError_t Concluded(cudaError_t error) {
  if (error != cudaSuccess && error == cucachePeekAtLastError() &&
      cudaPeekAtLastError() != error) {
    cudaGetLastError();
  }
  if (UsageIsMirrored()) {
    MirrorUsage([] { return DefaultAllocator().GetAllStats(); });
  }
  return error;
}

// Whether the pool's memory is of use in this thread's context. Like
// cudaMalloc, it gives a thread that has no context the primary one.
bool EnterServedContext() {
  using cuda::Runtime;
  static constinit thread_local CUcontext served = nullptr;
  CUcontext current = nullptr;
  // The pool will say what is wrong, unless it is on a simulated device.
  if (Failed(Runtime::Ready()) || !Runtime::api().contexts ||
      Runtime::api().get_current(&current) != CUDA_SUCCESS) {
    return true;
  }
  if (current == nullptr) {
    const cuda::CaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    cuda::ToStatus(cudaFree(nullptr));
  } else if (current != served) {
    if (Failed(Runtime::CheckContext())) return false;
    served = current;
  }
  return true;
}

bool DividesAllocations(const CuAllocatorOptions& options) {
  return options.cache_memory && options.source != Source::kDirect;
}

// A program that can share memory starts with the source `direct`, so this is
// for one that loads such a library later. A user who names a source has
// chosen.
bool BlocksWouldNotDo(MemoryKind kind) {
  if (!Program::NeedsWhole(kind)) return false;
  return kind != MemoryKind::kDevice ||
         (DividesAllocations(DefaultAllocator().options()) &&
          std::getenv("CUCACHE_SOURCE") == nullptr);
}

// A new block owes nothing to the default stream, which may be capturing.
StreamRef OrderOfNewBlock() {
  const StreamRef order = OrderLikeCuda();
  return order == StreamRef::ThreadDefault() && CaptureGate::IsShut()
             ? StreamRef::Deferred()
             : order;
}

// Stores what `serve` returns, unless the request is one for `leave_to_cuda`.
template <typename Serve, typename Leave>
cudaError_t ServeOrLeave(void** pointer, MemoryKind kind, Serve serve,
                         Leave leave_to_cuda) {
  bool ours = true;
  const cudaError_t error = Guarded([&] {
    ours = pointer != nullptr && !BlocksWouldNotDo(kind) &&
           !CaptureForbidsAllocation() && EnterServedContext();
    if (!ours) return;
    *pointer = nullptr;
    *pointer = serve();
  });
  return ours ? Concluded(error) : leave_to_cuda();
}

// A program may put a texture over whatever it was given, which needs more than
// the pool's least alignment. A block that is a CUDA allocation of its own
// already has it, and padding would hide overruns from checkers.
template <typename Leave>
cudaError_t ServeBytes(void** pointer, std::size_t bytes, MemoryKind kind,
                       Leave leave_to_cuda) {
  const auto serve = [=] {
    constexpr std::size_t kTextureAlignment = 512;
    CuMemoryAllocator& pool = DefaultAllocator();
    const std::size_t alignment =
        DividesAllocations(pool.options()) ? kTextureAlignment : 0;
    return pool.Allocate({bytes, 1, alignment, kind, -1, OrderOfNewBlock()});
  };
  return ServeOrLeave(pointer, kind, serve, leave_to_cuda);
}

// CUDA pads a single row too, where the pool does not.
void* AllocateRows(std::size_t width, std::size_t rows, std::size_t* pitch) {
  CuMemoryAllocator& pool = DefaultAllocator();
  std::size_t unit = 0;
  if (rows == 1) {
    unit = pool.PitchAlignment();
    if (width <= SIZE_MAX - unit) width = (width + unit - 1) / unit * unit;
  }
  return pool.Allocate(
      {width, rows, unit, MemoryKind::kDevice, -1, OrderOfNewBlock()}, pitch);
}

// In any context but the primary one, cudaDeviceSynchronize waits for only that
// context's streams.
bool WaitsCoverTheDevice() {
  using cuda::Runtime;
  return !Failed(Runtime::Ready()) && !Runtime::InGreenContext() &&
         !Failed(Runtime::CheckContext());
}

// The size of what one cudaMalloc returned at `pointer`; 0 if none starts
// there.
std::size_t CudaAllocationAt(void* pointer) {
  if (Failed(cuda::Runtime::Ready())) return 0;
  const auto range = cuda::Runtime::api().address_range;
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  CUdeviceptr start = 0;
  std::size_t bytes = 0;
  return range != nullptr && range(&start, &bytes, address) == CUDA_SUCCESS &&
                 start == address
             ? bytes
             : 0;
}

// Whether a library that is not seen has freed the block at `pointer`, and has
// been given less memory there. Only a whole segment can be freed so.
bool WasReplaced(void* pointer) noexcept {
  if (pointer == nullptr || AddressOf(pointer) % tuning::kPage != 0)
    return false;
  const std::size_t bytes = CudaAllocationAt(pointer);
  if (bytes == 0) return false;
  try {
    const CuMemoryAllocator& pool = DefaultAllocator();
    const std::optional<BlockInfo> block = pool.FindBlock(pointer);
    return block && pool.options().source != Source::kMapped &&
           RoundUp(bytes, kMinAlignment) < block->span_bytes;
  } catch (const std::exception&) {
    return false;  // The free will say what is wrong.
  }
}

// Such a copy needs no peer access, and may be queued on either device.
void NotePeerCopy(int to, int from) {
  if (to < 0 || from < 0) return;
  cucacheNotePeerAccess(to, from);
  cucacheNotePeerAccess(from, to);
}

}  // namespace
}  // namespace cucache::detail

namespace detail = cucache::detail;

using cucache::MemoryKind;

void cucacheInterceptStart() noexcept {
  detail::ExplainFailures();
  detail::unseen_frees_possible = true;
  detail::Guarded(detail::Program::Survey);
}

void cucacheInterceptNeedWhole(MemoryKind kind) noexcept {
  detail::Program::NoteNeedOfWhole(kind);
}

bool cucacheInterceptMakeRoom(cudaError_t pending) noexcept {
  std::size_t released = 0;
  if (detail::Concluded(cucacheTrim(0, &released)) != cudaSuccess) return false;
  if (released != 0 && pending != cudaSuccess) detail::KeepError(pending);
  return released != 0;
}

cudaError_t cucacheIntercept_cudaMalloc(void** pointer, size_t bytes,
                                        Real_cudaMalloc* real) noexcept {
  return detail::ServeBytes(pointer, bytes, MemoryKind::kDevice,
                            [&] { return real(pointer, bytes); });
}

cudaError_t cucacheIntercept_cudaMallocPitch(
    void** pointer, size_t* pitch, size_t width, size_t height,
    Real_cudaMallocPitch* real) noexcept {
  const auto leave = [&] { return real(pointer, pitch, width, height); };
  if (pitch == nullptr) return leave();
  return detail::ServeOrLeave(
      pointer, MemoryKind::kDevice,
      [&] { return detail::AllocateRows(width, height, pitch); }, leave);
}

cudaError_t cucacheIntercept_cudaMalloc3D(cudaPitchedPtr* volume,
                                          cudaExtent extent,
                                          Real_cudaMalloc3D* real) noexcept {
  const auto leave = [&] { return real(volume, extent); };
  size_t rows = 0;
  if (volume == nullptr || extent.width == 0 ||
      __builtin_mul_overflow(extent.height, extent.depth, &rows) || rows == 0) {
    return leave();
  }
  const auto serve = [&] {
    volume->xsize = extent.width;
    volume->ysize = extent.height;
    return detail::AllocateRows(extent.width, rows, &volume->pitch);
  };
  return detail::ServeOrLeave(&volume->ptr, MemoryKind::kDevice, serve, leave);
}

cudaError_t cucacheIntercept_cudaMallocHost(
    void** pointer, size_t bytes, Real_cudaMallocHost* real) noexcept {
  return detail::ServeBytes(pointer, bytes, MemoryKind::kPinned,
                            [&] { return real(pointer, bytes); });
}

// Flags that make another sort of memory than the pool's are left to CUDA.
cudaError_t cucacheIntercept_cudaHostAlloc(void** pointer, size_t bytes,
                                           unsigned flags,
                                           Real_cudaHostAlloc* real) noexcept {
  const auto leave = [&] { return real(pointer, bytes, flags); };
  return (flags & ~(cudaHostAllocPortable | cudaHostAllocMapped)) == 0
             ? detail::ServeBytes(pointer, bytes, MemoryKind::kPinned, leave)
             : leave();
}

cudaError_t cucacheIntercept_cudaMallocManaged(
    void** pointer, size_t bytes, unsigned flags,
    Real_cudaMallocManaged* real) noexcept {
  const auto leave = [&] { return real(pointer, bytes, flags); };
  return flags == cudaMemAttachGlobal && bytes != 0
             ? detail::ServeBytes(pointer, bytes, MemoryKind::kManaged, leave)
             : leave();
}

// A C program that was linked with the wrapper of 0.1 imports these two.
extern "C" {
CUCACHE_C_API cudaError_t cucacheIntercept_cudaMallocAsync(
    void** pointer, size_t bytes, cudaStream_t stream,
    Real_cudaMallocAsync* real) noexcept {
  return detail::WithRoom(cudaPeekAtLastError, cudaGetLastError,
                          cucacheInterceptMakeRoom,
                          [&] { return real(pointer, bytes, stream); });
}
[[gnu::alias(
    "cucacheIntercept_"
    "cudaMallocAsyn"
    "c")]] CUCACHE_C_API decltype(cucacheIntercept_cudaMallocAsync)
    cucacheIntercept_cudaMallocAsync_ptsz;
}

cudaError_t cucacheIntercept_cudaFree(void* pointer,
                                      Real_cudaFree* real) noexcept {
  if (detail::WasReplaced(pointer)) return real(pointer);
  return detail::Concluded(detail::FreeOrForward(pointer, real));
}

cudaError_t cucacheIntercept_cudaFreeHost(void* pointer,
                                          Real_cudaFreeHost* real) noexcept {
  return cucacheOwns(pointer) != 0 ? detail::Concluded(cucacheFreeHost(pointer))
                                   : real(pointer);
}

cudaError_t cucacheIntercept_cudaFreeAsync(void* pointer, cudaStream_t stream,
                                           Real_cudaFreeAsync* real) noexcept {
  return cucacheOwns(pointer) != 0
             ? detail::Concluded(cucacheFreeAsync(pointer, stream))
             : real(pointer, stream);
}

cudaError_t cucacheIntercept_cudaFreeAsync_ptsz(
    void* pointer, cudaStream_t stream, Real_cudaFreeAsync* real) noexcept {
  return cucacheIntercept_cudaFreeAsync(
      pointer, detail::ExplicitPerThread(stream), real);
}

cudaError_t cucacheIntercept_cudaMemGetInfo(
    size_t* free, size_t* total, Real_cudaMemGetInfo* real) noexcept {
  return detail::EnterServedContext() ? cucacheMemGetInfo(free, total)
                                      : real(free, total);
}

// A handle names a whole allocation, so for a block inside one the other
// process would silently get the wrong memory. Callers that send the start and
// an offset, as MPI does, are unaffected. Such a block exists only if the user
// named a source, or the caller was loaded after the block was allocated.
cudaError_t cucacheIntercept_cudaIpcGetMemHandle(
    cudaIpcMemHandle_t* handle, void* pointer,
    Real_cudaIpcGetMemHandle* real) noexcept {
  if (cucacheOwns(pointer) == 0 || detail::CudaAllocationAt(pointer) != 0) {
    return real(handle, pointer);
  }
  return detail::Fail(cucache::Status::kInvalidValue,
                      "cudaIpcGetMemHandle cannot share a block that is part "
                      "of a larger allocation; set CUCACHE_SOURCE=direct");
}

cudaError_t cucacheIntercept_cudaDeviceSynchronize(
    Real_cudaDeviceSynchronize* real) noexcept {
  if (detail::KnownFreeMode() != cucache::FreeMode::kDeferred ||
      !detail::WaitsCoverTheDevice()) {
    return real();
  }
  cudaError_t error = cudaSuccess;
  const cudaError_t ours = detail::Guarded([&] {
    cucache::DefaultAllocator().ObserveDeviceWait(
        [&] { return (error = real()) == cudaSuccess; });
  });
  return detail::EitherError(error, ours);
}

// If a pool cannot let go, a reset would leave it handing out dead memory.
cudaError_t cucacheIntercept_cudaDeviceReset(
    Real_cudaDeviceReset* real) noexcept {
  int device = 0;
  cudaError_t error = cudaGetDevice(&device);
  if (error != cudaSuccess) return error;
  error = detail::Guarded([&] {
    for (const auto& allocator : detail::AllocatorsOnCuda()) {
      allocator->BeforeDeviceReset(device);
    }
  });
  return error == cudaSuccess ? real() : error;
}

cudaError_t cucacheIntercept_cudaDeviceEnablePeerAccess(
    int peer, unsigned flags, Real_cudaDeviceEnablePeerAccess* real) noexcept {
  const cudaError_t error = real(peer, flags);
  int device = 0;
  // A library that is not seen may have enabled it first.
  if ((error == cudaSuccess || error == cudaErrorPeerAccessAlreadyEnabled) &&
      cudaGetDevice(&device) == cudaSuccess) {
    cucacheNotePeerAccess(device, peer);
  }
  return error;
}

cudaError_t cucacheIntercept_cudaMemcpyPeerAsync(
    void* to, int to_device, const void* from, int from_device, size_t bytes,
    cudaStream_t stream, Real_cudaMemcpyPeerAsync* real) noexcept {
  const cudaError_t error =
      real(to, to_device, from, from_device, bytes, stream);
  if (error == cudaSuccess) detail::NotePeerCopy(to_device, from_device);
  return error;
}

cudaError_t cucacheIntercept_cudaMemcpy3DPeerAsync(
    const cudaMemcpy3DPeerParms* copy, cudaStream_t stream,
    Real_cudaMemcpy3DPeerAsync* real) noexcept {
  const cudaError_t error = real(copy, stream);
  if (error == cudaSuccess)
    detail::NotePeerCopy(copy->dstDevice, copy->srcDevice);
  return error;
}

cudaError_t cucacheIntercept_cudaMemcpy3DPeerAsync_ptsz(
    const cudaMemcpy3DPeerParms* copy, cudaStream_t stream,
    Real_cudaMemcpy3DPeerAsync* real) noexcept {
  return cucacheIntercept_cudaMemcpy3DPeerAsync(copy, stream, real);
}

cudaError_t cucacheIntercept_cudaGetLastError(
    Real_cudaGetLastError* real) noexcept {
  return detail::EitherError(real(), cucacheGetLastError());
}

cudaError_t cucacheIntercept_cudaPeekAtLastError(
    Real_cudaPeekAtLastError* real) noexcept {
  return detail::EitherError(real(), cucachePeekAtLastError());
}
