// Needs no CUDA header, so it suits every build.
#include <cucache/unique_block.h>

#include "check.h"

int main() {
  cucache::Stream stream;
  cucache::UniqueBlock<float> weights(1 << 20);
  cucache::UniqueBlock<int> scratch(4096, stream);
  CHECK(cucache::GetStats().in_use_bytes ==
        weights.size_bytes() + scratch.size_bytes());
  try {
    cucache::Free(weights.data() + 1);
  } catch (const cucache::BadPointer&) {  // Its type crosses the library.
    return 0;
  }
  return 1;
}
