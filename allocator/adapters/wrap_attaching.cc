// The part of libcucache-wrap that is linked only into a program that can
// attach managed memory to a stream.
#include "adapters/intercepted.h"

namespace {

[[gnu::constructor(101)]] void NoteAttaching() {
  cucacheInterceptNeedWhole(cucache::MemoryKind::kManaged);
}

}  // namespace

#define CUCACHE_PASS_ON(f, parameters, arguments) \
  [[gnu::weak]] Real_##f __real_##f;              \
  cudaError_t __wrap_##f parameters { return __real_##f arguments; }

extern "C" {
CUCACHE_ATTACHING_CALLS(CUCACHE_PASS_ON)
}
