// For an object that the linker meets after libcucache-wrap, when it can no
// longer take wrap_sharing.cc or wrap_attaching.cc from there. The program then
// imports these from the shared libcucache, and that import tells as much.
#include "adapters/intercepted.h"

#define CUCACHE_WRAP_LATE(f, parameters, arguments) \
  Real_##f f;                                       \
  CUCACHE_C_API cudaError_t __wrap_##f parameters { return f arguments; }

extern "C" {
CUCACHE_SHARING_CALLS(CUCACHE_WRAP_LATE)
CUCACHE_ATTACHING_CALLS(CUCACHE_WRAP_LATE)
}
