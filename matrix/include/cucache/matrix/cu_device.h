#pragma once

#include <cstdint>
#include <string>

#include "cucache/allocator.h"

namespace cucache {

// Chooses the backend of the process-wide allocator, and so where its matrices
// are computed. Call it before allocating, and before starting threads.
//   "yes"       a GPU; throws DriverError, with the reason, if there is none
//   "no"        the host
//   "optional"  a GPU if there is one and the host was not chosen already, as
//               by CUCACHE_BACKEND=sim
CUCACHE_API void SelectGpuId(const std::string& use_gpu);

// Restarts the sequence from which SetRandn and SetRandUniform draw. The same
// seed and calls give the same numbers at any stride, and on a GPU and the host
// alike but for rounding.
CUCACHE_API void SetRandomSeed(std::uint64_t seed);

// Destroys every cuBLAS handle; later products make new ones. No other thread
// may be computing.
CUCACHE_API void ReleaseBlasHandles();

// Kaldi's spelling: CuDevice::Instantiate().SelectGpuId("optional").
class CUCACHE_API CuDevice {
 public:
  static CuDevice& Instantiate();

  void SelectGpuId(const std::string& use_gpu) {
    cucache::SelectGpuId(use_gpu);
  }
  // Whether matrices of the process-wide allocator are computed on a GPU.
  bool Enabled() const;
  void PrintMemoryUsage() const { cucache::PrintMemoryUsage(); }
};

}  // namespace cucache
