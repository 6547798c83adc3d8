// What becomes of an unchanged program's calls about memory and devices.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include "adapters/error_codes.h"
#include "adapters/intercepted.h"
#include "adapters/order.h"
#include "adapters/wrap.h"
#include "api/state.h"
#include "cucache/retry.h"
#include "driver/cuda/runtime.h"

namespace cucache::detail {
namespace {

// A failure of ours is in cucache's slot, and CUDA has no way to set its own.
cudaError_t EitherError(cudaError_t cuda, cudaError_t ours) {
  return cuda != cudaSuccess ? cuda : ours;
}

// A program may put a texture over whatever cudaMalloc gave it, which needs
// more than the pool's least alignment. A block that is a CUDA allocation of
// its own already has it, and padding would hide overruns from checkers.
void* MallocForAnyUse(std::size_t bytes) {
  constexpr std::size_t kTextureAlignment = 512;
  const StreamRef order = OrderLikeCuda();
  CuMemoryAllocator& pool = DefaultAllocator();
  const CuAllocatorOptions& options = pool.options();
  const bool divides =
      options.cache_memory && options.source != Source::kDirect;
  return pool.Allocate({bytes, 1, divides ? kTextureAlignment : 0,
                        MemoryKind::kDevice, -1, order});
}

// In any context but the primary one, cudaDeviceSynchronize waits for only that
// context's streams.
bool WaitsCoverTheDevice() {
  using cuda::Runtime;
  return !Failed(Runtime::Ready()) && !Runtime::InGreenContext() &&
         !Failed(Runtime::CheckContext());
}

// Whether `pointer` is the start of what one cudaMalloc returned.
bool StartsCudaAllocation(void* pointer) {
  if (Failed(cuda::Runtime::Ready())) return false;
  const auto range = cuda::Runtime::api().address_range;
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  CUdeviceptr start = 0;
  return range != nullptr && range(&start, nullptr, address) == CUDA_SUCCESS &&
         start == address;
}

}  // namespace
}  // namespace cucache::detail

namespace detail = cucache::detail;

void cucacheInterceptStart() noexcept { detail::ExplainFailures(); }

cudaError_t cucacheIntercept_cudaMalloc(void** pointer, size_t bytes,
                                        Real_cudaMalloc*) noexcept {
  return detail::Allocating(pointer,
                            [&] { return detail::MallocForAnyUse(bytes); });
}

cudaError_t cucacheIntercept_cudaMallocPitch(void** pointer, size_t* pitch,
                                             size_t width, size_t height,
                                             Real_cudaMallocPitch*) noexcept {
  return cucacheMallocPitch(pointer, pitch, width, height);
}

cudaError_t cucacheIntercept_cudaMallocHost(void** pointer, size_t bytes,
                                            Real_cudaMallocHost*) noexcept {
  return cucacheMallocHost(pointer, bytes);
}

// Flags that make another sort of memory than the pool's are left to CUDA.
cudaError_t cucacheIntercept_cudaHostAlloc(void** pointer, size_t bytes,
                                           unsigned flags,
                                           Real_cudaHostAlloc* real) noexcept {
  return (flags & ~(cudaHostAllocPortable | cudaHostAllocMapped)) == 0
             ? cucacheMallocHost(pointer, bytes)
             : real(pointer, bytes, flags);
}

cudaError_t cucacheIntercept_cudaMallocManaged(
    void** pointer, size_t bytes, unsigned flags,
    Real_cudaMallocManaged* real) noexcept {
  return flags == cudaMemAttachGlobal && bytes != 0
             ? cucacheMallocManaged(pointer, bytes, flags)
             : real(pointer, bytes, flags);
}

// This stays with CUDA's own pool, but must not fail for what ours has cached.
cudaError_t cucacheIntercept_cudaMallocAsync(
    void** pointer, size_t bytes, cudaStream_t stream,
    Real_cudaMallocAsync* real) noexcept {
  cudaError_t error = cudaSuccess;
  const cudaError_t ours = detail::Guarded([&] {
    cucache::RetryAfterTrim({cudaErrorMemoryAllocation}, [&] {
      if (error != cudaSuccess) cudaGetLastError();  // The first try's.
      return error = real(pointer, bytes, stream);
    });
  });
  return detail::EitherError(error, ours);
}

cudaError_t cucacheIntercept_cudaMallocAsync_ptsz(
    void** pointer, size_t bytes, cudaStream_t stream,
    Real_cudaMallocAsync* real) noexcept {
  return cucacheIntercept_cudaMallocAsync(pointer, bytes, stream, real);
}

cudaError_t cucacheIntercept_cudaFree(void* pointer,
                                      Real_cudaFree* real) noexcept {
  return detail::FreeOrForward(pointer, real);
}

cudaError_t cucacheIntercept_cudaFreeHost(void* pointer,
                                          Real_cudaFreeHost* real) noexcept {
  return cucacheOwns(pointer) != 0 ? cucacheFreeHost(pointer) : real(pointer);
}

cudaError_t cucacheIntercept_cudaFreeAsync(void* pointer, cudaStream_t stream,
                                           Real_cudaFreeAsync* real) noexcept {
  return cucacheOwns(pointer) != 0 ? cucacheFreeAsync(pointer, stream)
                                   : real(pointer, stream);
}

cudaError_t cucacheIntercept_cudaFreeAsync_ptsz(
    void* pointer, cudaStream_t stream, Real_cudaFreeAsync* real) noexcept {
  return cucacheIntercept_cudaFreeAsync(
      pointer, detail::ExplicitPerThread(stream), real);
}

cudaError_t cucacheIntercept_cudaMemGetInfo(size_t* free, size_t* total,
                                            Real_cudaMemGetInfo*) noexcept {
  return cucacheMemGetInfo(free, total);
}

// A handle names a whole allocation, so for a block inside one the other
// process would silently get the wrong memory. Callers that send the start and
// an offset, as MPI and PyTorch do, are unaffected.
cudaError_t cucacheIntercept_cudaIpcGetMemHandle(
    cudaIpcMemHandle_t* handle, void* pointer,
    Real_cudaIpcGetMemHandle* real) noexcept {
  if (cucacheOwns(pointer) == 0 || detail::StartsCudaAllocation(pointer)) {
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

// This needs no peer access, and may be queued on either device.
cudaError_t cucacheIntercept_cudaMemcpyPeerAsync(
    void* to, int to_device, const void* from, int from_device, size_t bytes,
    cudaStream_t stream, Real_cudaMemcpyPeerAsync* real) noexcept {
  const cudaError_t error =
      real(to, to_device, from, from_device, bytes, stream);
  if (error == cudaSuccess && to_device >= 0 && from_device >= 0) {
    cucacheNotePeerAccess(to_device, from_device);
    cucacheNotePeerAccess(from_device, to_device);
  }
  return error;
}

cudaError_t cucacheIntercept_cudaGetLastError(
    Real_cudaGetLastError* real) noexcept {
  return detail::EitherError(real(), cucacheGetLastError());
}

cudaError_t cucacheIntercept_cudaPeekAtLastError(
    Real_cudaPeekAtLastError* real) noexcept {
  return detail::EitherError(real(), cucachePeekAtLastError());
}
