/* A program that has never heard of cucache. It frees a block that one stream
 * is still using, and at once allocates for another. */
#include <cuda_runtime_api.h>

#include "check.h"

int main(int argc, char** argv) {
  /* With an argument it calls only what is wrapped, as the static runtime has
   * no stand-in. */
  const int launch = argc == 1;
  const size_t bytes = 4096;
  (void)argv;
  for (int i = 0; i < 4; ++i) {
    void* block = NULL;
    CHECK(cudaMalloc(&block, bytes) == cudaSuccess);
    if (launch) {
      cudaStream_t stream;
      CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == 0);
      CHECK(cudaMemsetAsync(block, i, bytes, stream) == cudaSuccess);
    }
    CHECK(cudaFree(block) == cudaSuccess);
  }
  return 0;
}
