// Launches, and variables on the device. Over the stand-in kernels do not run,
// so it prints what it finds and expects only what copies alone decide.
#include "test/programs/common.h"

__constant__ char offsets[4];
__managed__ int launches;

__global__ void Shift(char* values) {
  values[threadIdx.x] += offsets[threadIdx.x];
  if (threadIdx.x == 0) ++launches;
}

int main() {
  Clutter();
  const char given[4] = {1, 2, 3, 4};
  CUDA(cudaMemcpyToSymbol(offsets, given, sizeof(given)));
  SHOW(cudaMemcpyToSymbol(offsets, given, sizeof(given), 1));
  SHOW(cudaGetLastError());
  void* address = nullptr;
  CUDA(cudaGetSymbolAddress(&address, offsets));
  ExpectByte("the constant", static_cast<char*>(address) + 3, 4);

  char* values = NewBlock(4);
  Fill(values, 10, 4);
  launches = 100;
  Shift<<<1, 4>>>(values);
  CUDA(cudaGetLastError());
  Shift<<<1, 4096>>>(values);
  REQUIRE(cudaGetLastError() != cudaSuccess);
  char last = 0;
  CUDA(cudaMemcpy(&last, values + 3, 1, cudaMemcpyDeviceToHost));
  std::printf("%d after %d\n", last, launches);
  CUDA(cudaFree(values));
}
