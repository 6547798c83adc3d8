#include "driver/toolkit.h"

#include <unistd.h>

#if CUCACHE_HAVE_CUDA
#include <cuda_runtime_api.h>
#endif

namespace cucache::detail {

int ToolkitMajor() {
#if CUCACHE_HAVE_CUDA
  return CUDART_VERSION / 1000;
#else
  return 0;
#endif
}

// The kernel's driver, a container's device, and WSL's library.
bool MachineHasGpu() {
  return access("/proc/driver/nvidia", F_OK) == 0 ||
         access("/dev/nvidiactl", F_OK) == 0 ||
         access("/usr/lib/wsl/lib/libcuda.so.1", F_OK) == 0;
}

}  // namespace cucache::detail
