// batches.cu with cucache's own calls: see getting-started.md. A host compiler
// builds it too, and leaves out the kernel.
#include <cucache/allocator.h>

#include <cstdio>

#ifdef __CUDACC__
__global__ void Square(float* values, size_t count) {
  const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
  if (i < count) values[i] *= values[i];
}
#endif

int main() try {
  void* weights = cucache::Malloc(64 << 20);
  for (int step = 0; step < 1000; ++step) {
    const size_t count = (1 + step * 7 % 24) << 18;  // From 1 to 24 MiB.
    void* batch = cucache::Malloc(count * sizeof(float));
#ifdef __CUDACC__
    Square<<<count / 256, 256>>>(static_cast<float*>(batch), count);
#endif
    cucache::Free(batch);
  }
  cucache::Free(weights);
} catch (const cucache::Error& error) {
  puts(error.what());
  return 1;
}
