// For tests that are linked with the wrapper, and run over the stand-in.
#pragma once

#include <cuda_runtime_api.h>

#include "test/adapters/common.h"
#include "tools/standin/standin.h"

namespace cucache {

struct Wrapped {
  Wrapped() {
    DefaultAllocator().SetOptions({.backend = Backend::kCuda});
    SetFreeMode(FreeMode::kDefault);
    cudaGetLastError();
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  }
  ~Wrapped() {
    cudaDeviceSynchronize();
    CHECK(DefaultAllocator().LiveBlocks().empty());
    DefaultAllocator().SetOptions({});  // Gives back all that it holds.
    CHECK(sim.LiveAllocations() == 0);
    INFO(sim.DescribeViolations());
    CHECK(sim.Violations().empty());
  }

  Simulator& sim = standin::Device();
  cudaStream_t stream = nullptr;
};

}  // namespace cucache
