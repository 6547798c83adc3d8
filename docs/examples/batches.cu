// A small CUDA program that allocates for each batch: see getting-started.md.
#include <cstdio>

__global__ void Square(float* values, size_t count) {
  const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
  if (i < count) values[i] *= values[i];
}

int main() {
  float* weights = nullptr;
  cudaMalloc(&weights, 64 << 20);
  for (int step = 0; step < 1000; ++step) {
    const size_t count = (1 + step * 7 % 24) << 18;  // From 1 to 24 MiB.
    float* batch = nullptr;
    cudaMalloc(&batch, count * sizeof(float));
    Square<<<count / 256, 256>>>(batch, count);
    cudaFree(batch);
  }
  cudaFree(weights);

  const cudaError_t error = cudaGetLastError();
  if (error != cudaSuccess) puts(cudaGetErrorString(error));
  return error != cudaSuccess;
}
