// Arrays of each shape take the memory that plain blocks had.
#include <vector>

#include "test/programs/common.h"

namespace {

constexpr cudaChannelFormatDesc kBytes{8, 0, 0, 0,
                                       cudaChannelFormatKindUnsigned};

// Makes arrays of at least 64 MiB until they fill most of the device.
template <typename Array, typename Make>
void FillTheDevice(Make make, cudaError_t (*release)(Array)) {
  std::vector<Array> arrays(UseMostOfTheDevice() / (64 * kMiB));
  for (Array& array : arrays) CUDA(make(&array));
  CUDA(cudaGetLastError());
  for (Array array : arrays) CUDA(release(array));
}

}  // namespace

int main() {
  Clutter();
  FillTheDevice(
      [](cudaArray_t* array) {
        return cudaMallocArray(array, &kBytes, 8192, 8192);
      },
      cudaFreeArray);
  FillTheDevice(
      [](cudaArray_t* array) {
        return cudaMalloc3DArray(array, &kBytes, {512, 512, 256});
      },
      cudaFreeArray);
  FillTheDevice(
      [](cudaMipmappedArray_t* array) {
        return cudaMallocMipmappedArray(array, &kBytes, {8192, 8192, 0}, 3);
      },
      cudaFreeMipmappedArray);

  cudaArray_t array = nullptr;
  char* rows = NewBlock(64 * 64);
  CUDA(cudaMallocArray(&array, &kBytes, 64, 64));
  Fill(rows, 7, 64 * 64);
  CUDA(cudaMemcpy2DToArray(array, 8, 4, rows, 64, 16, 16, cudaMemcpyDefault));
  Fill(rows, 1, 64 * 64);
  CUDA(cudaMemcpy2DFromArray(rows, 64, array, 23, 19, 1, 1, cudaMemcpyDefault));
  ExpectByte("through an array", rows, 7);
  CUDA(cudaFreeArray(array));
}
