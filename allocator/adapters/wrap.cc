// libcucache-wrap. Given --wrap=f, the linker sends the program's calls of f to
// __wrap_f, and __real_f to the program's own CUDA runtime, shared or static.
//
// It is linked into C programs too, so it uses nothing from the C++ library.
#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdio>

#include "adapters/intercepted.h"

// These are weak, since a runtime may lack a call that the program never makes.
#define CUCACHE_REAL(f, parameters, arguments) \
  [[gnu::weak]] Real_##f __real_##f;

extern "C" {
CUCACHE_ALLOCATING_CALLS(CUCACHE_REAL)
CUCACHE_OWNING_CALLS(CUCACHE_REAL)
CUCACHE_WATCHED_CALLS(CUCACHE_REAL)
CUCACHE_RETRIED_CALLS(CUCACHE_REAL)
}

namespace {

// report/linkage.cc knows a wrapped file by this section.
[[gnu::section(".cucache_wrap")]] volatile char marker = 1;

[[gnu::constructor(101)]] void Start() {
  if (marker != 0) cucacheInterceptStart();
}

constexpr int kOurMajor = CUDART_VERSION / 1000;
constinit std::atomic<int> programs_major = 0;

// Not in the constructor: a program may fork before its first CUDA call.
[[gnu::cold]] bool AskRuntimeVersion() {
  if (programs_major == 0) {
    int version = 0;
    const int major = cudaRuntimeGetVersion(&version) == cudaSuccess
                          ? version / 1000
                          : kOurMajor;
    if (programs_major.exchange(major) == 0 && major != kOurMajor) {
      std::fprintf(stderr,
                   "cucache: this program uses CUDA %d and cucache was built "
                   "for CUDA %d, so nothing is cached\n",
                   major, kOurMajor);
    }
  }
  return programs_major == kOurMajor;
}

// Another major version's runtime may be the only one that the driver serves.
bool Serving() {
  return programs_major.load(std::memory_order_relaxed) == kOurMajor ||
         AskRuntimeVersion();
}

}  // namespace

#define CUCACHE_RETRY(f, parameters, arguments)                                \
  cucache::detail::WithRoom(__real_cudaPeekAtLastError,                        \
                            __real_cudaGetLastError, cucacheInterceptMakeRoom, \
                            [&] { return __real_##f arguments; })
#define CUCACHE_WRAP_WITH(f, parameters, arguments, real)                \
  cudaError_t __wrap_##f parameters {                                    \
    return Serving() ? cucacheIntercept_##f(CUCACHE_THEN arguments real) \
                     : __real_##f arguments;                             \
  }

#define CUCACHE_WRAP(f, parameters, arguments) \
  CUCACHE_WRAP_WITH(f, parameters, arguments, __real_##f)
#define CUCACHE_WRAP_ALLOCATING(f, parameters, arguments) \
  static cudaError_t Retry_##f parameters {               \
    return CUCACHE_RETRY(f, parameters, arguments);       \
  }                                                       \
  CUCACHE_WRAP_WITH(f, parameters, arguments, Retry_##f)
#define CUCACHE_WRAP_RETRIED(f, parameters, arguments) \
  cudaError_t __wrap_##f parameters {                  \
    return CUCACHE_RETRY(f, parameters, arguments);    \
  }

extern "C" {
CUCACHE_ALLOCATING_CALLS(CUCACHE_WRAP_ALLOCATING)
CUCACHE_OWNING_CALLS(CUCACHE_WRAP)
CUCACHE_WATCHED_CALLS(CUCACHE_WRAP)
CUCACHE_RETRIED_CALLS(CUCACHE_WRAP_RETRIED)
}
