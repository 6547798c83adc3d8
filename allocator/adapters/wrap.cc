// libcucache-wrap. Given --wrap=f, the linker sends the program's calls of f to
// __wrap_f, and __real_f to the program's own CUDA runtime, shared or static.
//
// It is linked into C programs too, so it uses nothing from the C++ library.
#include <cuda_runtime_api.h>

#include "adapters/intercepted.h"

namespace {

[[gnu::constructor(101)]] void Start() { cucacheInterceptStart(); }

// The references below are weak, since a runtime may lack a call that the
// program never makes. This one makes the linker keep the runtime all the same.
[[gnu::used]] constexpr auto* kRuntime = &cudaRuntimeGetVersion;

}  // namespace

#define CUCACHE_WRAP(f, parameters, arguments)                      \
  [[gnu::weak]] Real_##f __real_##f;                                \
  cudaError_t __wrap_##f parameters {                               \
    return cucacheIntercept_##f(CUCACHE_THEN arguments __real_##f); \
  }

extern "C" {
CUCACHE_ALLOCATING_CALLS(CUCACHE_WRAP)
CUCACHE_OTHER_CALLS(CUCACHE_WRAP)
}
