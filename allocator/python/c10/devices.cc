// The part of the allocator that concerns whole devices.
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>

#include "allocator.h"

#include "cucache/drop_in.h"

namespace cucache::pytorch {

void Allocator::init(int devices) {
  // It still opens other processes' memory, and serves while caching is off.
  replaced_.init(devices);
  if (devices_.exchange(devices) == 0) ReadSettings();
}

void Allocator::ReadSettings() {
  // Mapped memory may go at any time, in any pieces. By this setting PyTorch
  // knows not to register it with NCCL.
  using Config = c10::CachingAllocator::AcceleratorAllocatorConfig;
  if (DefaultAllocator().options().source == Source::kMapped &&
      !Config::use_expandable_segments()) {
    const std::string given = Config::last_allocator_settings();
    c10::CachingAllocator::setAllocatorSettings(
        given + (given.empty() || given.ends_with(',') ? "" : ",") +
        "expandable_segments:True");
  }
  const double fraction =
      api::CUDAAllocatorConfig::per_process_memory_fraction();
  for (DeviceIndex device = 0; fraction < 1 && device < devices_; ++device) {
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
  return fraction_.Get(Checked(device));
}

void Allocator::setMemoryFraction(double fraction, DeviceIndex device) {
  TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction: ", fraction,
              ". Please set within [0, 1].");
  fraction_.Set(fraction, Checked(device));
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

}  // namespace cucache::pytorch
