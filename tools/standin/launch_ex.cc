// The launch that CUB uses. Its attributes only loosen the ordering between
// kernels of one stream, so they are ignored.
#include <cuda_runtime_api.h>

extern "C" cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config,
                                           const void* stub, void** arguments) {
  return cudaLaunchKernel(stub, config->gridDim, config->blockDim, arguments,
                          config->dynamicSmemBytes, config->stream);
}
