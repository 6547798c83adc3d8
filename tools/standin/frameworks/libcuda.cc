// A libcuda.so.1 for frameworks that link to the driver. What has a meaning in
// the stand-in runtime is passed on to it. A function declares only the
// parameters that it reads, which C's calling convention allows.
#include <cuda_runtime_api.h>

#include <cstdint>

namespace {

using Word = std::uintptr_t;

template <typename... Arguments>
int Forward(const char* name, Arguments... arguments) {
  void* function = nullptr;
  const cudaError_t error = cudaGetDriverEntryPointByVersion(
      name, &function, CUDART_VERSION, cudaEnableDefault, nullptr);
  if (error != cudaSuccess) return error;
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

}  // namespace

// For a call whose parameters are at most six integers or pointers, all of
// which come in registers.
#define LIBCUDA_FORWARDED(name)                              \
  int name(Word a, Word b, Word c, Word d, Word e, Word f) { \
    return Forward(#name, a, b, c, d, e, f);                 \
  }
#define LIBCUDA_UNSUPPORTED(name) \
  int name() { return cudaErrorNotSupported; }

extern "C" {

LIBCUDA_FORWARDED(cuCtxGetCurrent)
LIBCUDA_FORWARDED(cuCtxGetDevice)
LIBCUDA_FORWARDED(cuCtxSetCurrent)
LIBCUDA_FORWARDED(cuDeviceGet)
LIBCUDA_FORWARDED(cuDeviceGetAttribute)
LIBCUDA_FORWARDED(cuDevicePrimaryCtxGetState)
LIBCUDA_FORWARDED(cuDevicePrimaryCtxRetain)
LIBCUDA_FORWARDED(cuMemAddressFree)
LIBCUDA_FORWARDED(cuMemAddressReserve)
LIBCUDA_FORWARDED(cuMemCreate)
LIBCUDA_FORWARDED(cuMemGetAllocationGranularity)
LIBCUDA_FORWARDED(cuMemMap)
LIBCUDA_FORWARDED(cuMemRelease)
LIBCUDA_FORWARDED(cuMemSetAccess)
LIBCUDA_FORWARDED(cuMemUnmap)

int cuGetErrorString(cudaError_t error, const char** text) {
  *text = cudaGetErrorString(error);
  return cudaSuccess;
}

// Kernels that are compiled at run time cannot be loaded.
LIBCUDA_UNSUPPORTED(cuFuncGetAttribute)
LIBCUDA_UNSUPPORTED(cuFuncSetAttribute)
LIBCUDA_UNSUPPORTED(cuFuncSetCacheConfig)
LIBCUDA_UNSUPPORTED(cuLaunchCooperativeKernel)
LIBCUDA_UNSUPPORTED(cuLaunchKernel)
LIBCUDA_UNSUPPORTED(cuLaunchKernelEx)
LIBCUDA_UNSUPPORTED(cuLinkAddData_v2)
LIBCUDA_UNSUPPORTED(cuLinkComplete)
LIBCUDA_UNSUPPORTED(cuLinkCreate_v2)
LIBCUDA_UNSUPPORTED(cuModuleGetFunction)
LIBCUDA_UNSUPPORTED(cuModuleLoad)
LIBCUDA_UNSUPPORTED(cuModuleLoadData)
LIBCUDA_UNSUPPORTED(cuModuleLoadDataEx)
LIBCUDA_UNSUPPORTED(cuModuleUnload)
LIBCUDA_UNSUPPORTED(cuOccupancyMaxActiveBlocksPerMultiprocessor)
LIBCUDA_UNSUPPORTED(cuPointerGetAttribute)
LIBCUDA_UNSUPPORTED(cuTensorMapEncodeTiled)

}  // extern "C"
