// The part of the allocator that concerns whole devices, and the calls that it
// does not serve.
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>

#include "allocator.h"

#include "cucache/drop_in.h"

namespace cucache::pytorch {
namespace {

std::size_t Capacity(DeviceIndex device) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device));
  return properties.totalGlobalMem;
}

[[noreturn]] void NotServed(const char* what, const char* remedy) {
  C10_THROW_ERROR(NotImplementedError,
                  c10::str("cucache does not serve ", what, ". ", remedy,
                           ", or leave out cucache.torch.install()."));
}

}  // namespace

void Allocator::init(int devices) {
  if (devices_.exchange(devices) != 0) return;
  const double fraction =
      api::CUDAAllocatorConfig::per_process_memory_fraction();
  for (DeviceIndex device = 0; fraction < 1 && device < devices; ++device) {
    setMemoryFraction(fraction, device);
  }
}

DeviceIndex Allocator::Checked(DeviceIndex device) const {
  TORCH_CHECK(device >= 0 && device < devices_, "Invalid device argument ",
              int{device}, ": CUDA has been started with ", devices_.load(),
              " devices.");
  return device;
}

double Allocator::getMemoryFraction(DeviceIndex device) {
  const std::lock_guard lock(mutex_);
  if (const auto fraction = fractions_[Checked(device)]) return *fraction;
  const std::size_t limit = GetStats(device).limit;
  return limit == 0 ? 1
                    : std::min(1.0, static_cast<double>(limit) /
                                        static_cast<double>(Capacity(device)));
}

void Allocator::setMemoryFraction(double fraction, DeviceIndex device) {
  TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction: ", fraction,
              ". Please set within [0, 1].");
  const auto bytes = static_cast<std::size_t>(
      fraction * static_cast<double>(Capacity(Checked(device))));
  // To cucache a limit of 0 is none.
  SetLimit(fraction == 1 ? 0 : std::max<std::size_t>(bytes, 1), device);
  const std::lock_guard lock(mutex_);
  fractions_[device] = fraction;
}

// cuDNN sizes its workspace by this. It may pass in a first guess.
void Allocator::cacheInfo(DeviceIndex device, size_t* largest_block) {
  const CuAllocatorStats stats = GetStats(Checked(device));
  if (*largest_block == 0) {
    *largest_block = getMemoryInfo(device).first;
    if (stats.limit != 0) {
      const std::size_t held = std::min(stats.held_bytes, stats.limit);
      *largest_block = std::min(*largest_block, stats.limit - held);
    }
  }
  *largest_block = std::max(*largest_block, stats.largest_free_bytes);
}

bool Allocator::isCaptureContext(DeviceIndex device) {
  if (!captures_.any()) return false;
  const c10::cuda::CUDAGuard guard(device);
  return c10::cuda::currentStreamCaptureStatusMayInitCtx() !=
         c10::cuda::CaptureStatus::None;
}

void Allocator::enablePeerAccess(DeviceIndex device, DeviceIndex peer) {
  const c10::cuda::CUDAGuard guard(device);
  const cudaError_t error = cudaDeviceEnablePeerAccess(peer, 0);
  if (error == cudaErrorPeerAccessAlreadyEnabled) {
    static_cast<void>(cudaGetLastError());
  } else {
    C10_CUDA_CHECK(error);
  }
  NotePeerAccess(device, peer);
}

cudaError_t Allocator::memcpyAsync(void* to, int to_device, const void* from,
                                   int from_device, size_t bytes,
                                   cudaStream_t stream, bool peer_access) {
  // Without peer access, only the peer call can copy the `mapped` source's
  // memory.
  const bool plain = peer_access || to_device == from_device ||
                     DefaultAllocator().options().source != Source::kMapped;
  return plain ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice,
                                 stream)
               : cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes,
                                     stream);
}

void Allocator::copy_data(void* to, const void* from, size_t bytes) const {
  C10_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice,
                                 c10::cuda::getCurrentCUDAStream()));
}

// Opening another process's memory takes none of ours.
std::shared_ptr<void> Allocator::getIpcDevPtr(std::string handle) {
  return replaced_.getIpcDevPtr(std::move(handle));
}

void Allocator::enable(bool value) {
  if (value) return;
  NotServed("turning the cache off while a program runs",
            "Use cucache.torch.install(cache_memory=False)");
}

api::ShareableHandle Allocator::shareIpcHandle(void*) {
  NotServed("sending a CUDA tensor to another process",
            "Send a copy on the CPU");
}

void* Allocator::getBaseAllocation(void*, size_t*) {
  NotServed("getBaseAllocation, as a block need not lie in one CUDA allocation",
            "Use the block's own address");
}

void Allocator::attachAllocatorTraceTracker(api::AllocatorTraceTracker) {
  NotServed(
      "trace trackers, with which NCCL registers the allocator's segments",
      "Unset TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK and register "
      "no MemPool with NCCL");
}

}  // namespace cucache::pytorch
