// Driver functions, found through cudart so that nothing links to libcuda.
#pragma once

#include <cuda.h>

namespace cucache::detail::cuda {

// Each group is usable only if its flag is set.
struct EntryPoints {
  bool contexts = false;
  decltype(&cuDeviceGet) device_get = nullptr;
  decltype(&cuDeviceGetAttribute) device_attribute = nullptr;
  decltype(&cuDevicePrimaryCtxGetState) primary_state = nullptr;
  decltype(&cuDevicePrimaryCtxRetain) primary_retain = nullptr;
  decltype(&cuDevicePrimaryCtxRelease) primary_release = nullptr;
  decltype(&cuCtxGetCurrent) get_current = nullptr;
  decltype(&cuCtxSetCurrent) set_current = nullptr;
  decltype(&cuCtxGetId) context_id = nullptr;
  CUresult (*context_device)(CUdevice*) = nullptr;
  CUresult (*stream_context)(CUstream, CUcontext*) = nullptr;
  CUresult (*is_capturing)(CUstream, CUstreamCaptureStatus*) = nullptr;
  decltype(&cuPointerGetAttribute) pointer_attribute = nullptr;
  // Null before CUDA 12.4, which has no green contexts.
  CUresult (*stream_green_context)(CUstream, void**) = nullptr;
  decltype(&cuMemGetAddressRange) address_range = nullptr;  // May be null.

  bool virtual_memory = false;
  decltype(&cuMemGetAllocationGranularity) granularity = nullptr;
  decltype(&cuMemAddressReserve) reserve = nullptr;
  decltype(&cuMemAddressFree) free_addresses = nullptr;
  decltype(&cuMemCreate) create = nullptr;
  decltype(&cuMemRelease) release = nullptr;
  decltype(&cuMemMap) map = nullptr;
  decltype(&cuMemSetAccess) set_access = nullptr;
  decltype(&cuMemUnmap) unmap = nullptr;
};

// Works with every runtime and driver of the toolkit's major version.
EntryPoints FindEntryPoints();

}  // namespace cucache::detail::cuda
