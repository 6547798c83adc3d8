#include <cucache/cucache.h>

#include "check.h"

int main(void) {
  const size_t bytes = 1 << 20;
  void *vector, *matrix, *scratch;
  size_t pitch;
  cudaStream_t stream;
  cucacheStats stats;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == 0);

  cudaError_t error = cucacheMalloc(&vector, bytes);
  if (error != cudaSuccess) puts(cucacheGetLastErrorMessage());
  cucacheMallocPitch(&matrix, &pitch, 300 * sizeof(float), 200);
  cucacheMallocAsync(&scratch, bytes, stream);

  CHECK(cudaMemset(vector, 0, bytes) == cudaSuccess);
  CHECK(cudaMemset2D(matrix, pitch, 0, 1200, 200) == cudaSuccess);
  CHECK(cudaMemsetAsync(scratch, 0, bytes, stream) == cudaSuccess);

  cucacheFreeAsync(scratch, stream);
  cucacheFree(matrix);
  cucacheFree(vector);

  CHECK(cucacheGetLastError() == cudaSuccess);
  CHECK(cucacheGetStats(&stats, -1, cucacheMemoryDevice) == cudaSuccess);
  CHECK(stats.peak_in_use_bytes == 2 * bytes + 200 * pitch);
  return 0;
}
