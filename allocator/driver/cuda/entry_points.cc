#include "driver/cuda/entry_points.h"

#include <cuda_runtime_api.h>

#include "driver/cuda/runtime.h"

#if CUDART_VERSION < 13000
// New in 12.5. The reference is weak, so that older runtimes can load us.
extern "C" [[gnu::weak]] cudaError_t cudaGetDriverEntryPointByVersion(
    const char*, void**, unsigned, unsigned long long,
    cudaDriverEntryPointQueryResult*);
#endif

namespace cucache::detail::cuda {
namespace {

constexpr int kOldestVersion = 12000;
constexpr int kGreenContextVersion = 12040;

// Naming a version fixes the function's signature, and suits a driver that is
// older than the runtime.
cudaError_t LookUp(const char* name, void** address, int version) {
  cudaDriverEntryPointQueryResult found{};
#if CUDART_VERSION < 13000
  // Up to 12.4, each function that we use has the signature that it had
  // in 12.0.
  if (cudaGetDriverEntryPointByVersion == nullptr) {
    return cudaGetDriverEntryPoint(name, address, cudaEnableLegacyStream,
                                   &found);
  }
#endif
  return cudaGetDriverEntryPointByVersion(name, address, version,
                                          cudaEnableLegacyStream, &found);
}

template <typename Function>
bool Find(const char* name, Function*& function, int version = kOldestVersion) {
  void* address = nullptr;
  if (Failed(ToStatus(LookUp(name, &address, version)))) return false;
  function = reinterpret_cast<Function*>(address);
  return address != nullptr;
}

}  // namespace

EntryPoints FindEntryPoints() {
  EntryPoints api;
  api.contexts = Find("cuDeviceGet", api.device_get) &&
                 Find("cuDeviceGetAttribute", api.device_attribute) &&
                 Find("cuDevicePrimaryCtxGetState", api.primary_state) &&
                 Find("cuDevicePrimaryCtxRetain", api.primary_retain) &&
                 Find("cuDevicePrimaryCtxRelease", api.primary_release) &&
                 Find("cuCtxGetCurrent", api.get_current) &&
                 Find("cuCtxSetCurrent", api.set_current) &&
                 Find("cuCtxGetId", api.context_id) &&
                 Find("cuCtxGetDevice", api.context_device) &&
                 Find("cuStreamGetCtx", api.stream_context) &&
                 Find("cuStreamIsCapturing", api.is_capturing) &&
                 Find("cuPointerGetAttribute", api.pointer_attribute);
  // Asking a driver for a version that it lacks is an error, which would erase
  // one that the program has pending.
  if (int driver = 0; api.contexts &&
                      cudaDriverGetVersion(&driver) == cudaSuccess &&
                      driver >= kGreenContextVersion) {
    Find("cuStreamGetGreenCtx", api.stream_green_context, kGreenContextVersion);
  }
  Find("cuMemGetAddressRange", api.address_range);
  api.virtual_memory =
      api.contexts && Find("cuMemGetAllocationGranularity", api.granularity) &&
      Find("cuMemAddressReserve", api.reserve) &&
      Find("cuMemAddressFree", api.free_addresses) &&
      Find("cuMemCreate", api.create) && Find("cuMemRelease", api.release) &&
      Find("cuMemMap", api.map) && Find("cuMemSetAccess", api.set_access) &&
      Find("cuMemUnmap", api.unmap);
  return api;
}

}  // namespace cucache::detail::cuda
