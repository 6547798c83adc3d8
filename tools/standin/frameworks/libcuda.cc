// A libcuda.so.1 for frameworks that link to the driver. What has a meaning in
// the stand-in runtime is passed on to it. A function declares only the
// parameters that it reads, which C's calling convention allows.
#include <cuda_runtime_api.h>

namespace {

template <typename... Arguments>
int Forward(const char* name, Arguments... arguments) {
  void* function = nullptr;
  const cudaError_t error = cudaGetDriverEntryPointByVersion(
      name, &function, CUDART_VERSION, cudaEnableDefault, nullptr);
  if (error != cudaSuccess) return error;
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

}  // namespace

#define LIBCUDA_UNSUPPORTED(name) \
  int name() { return cudaErrorNotSupported; }

extern "C" {

int cuCtxGetCurrent(void** context) { return Forward(__func__, context); }
int cuCtxSetCurrent(void* context) { return Forward(__func__, context); }
int cuDeviceGet(int* device, int ordinal) {
  return Forward(__func__, device, ordinal);
}
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return Forward(__func__, value, attribute, device);
}
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  return Forward(__func__, device, flags, active);
}
int cuDevicePrimaryCtxRetain(void** context, int device) {
  return Forward(__func__, context, device);
}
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
