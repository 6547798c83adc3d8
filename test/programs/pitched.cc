// Images in pitched memory, of which a window is filled and copied.
#include <initializer_list>

#include "test/programs/common.h"

int main() {
  Clutter();
  for (const size_t rows : {1, 2, 37, 1080}) {
    constexpr size_t kWidth = 1000;
    void* images[2] = {};
    size_t pitches[2] = {};
    for (int i = 0; i < 2; ++i) {
      CUDA(cudaMallocPitch(&images[i], &pitches[i], kWidth, rows));
      Fill(images[i], 1,
           pitches[i] * rows);  // The padding is the program's too.
    }
    std::printf("%zu rows have a pitch of %zu\n", rows, pitches[0]);
    CUDA(cudaMemset2D(images[0], pitches[0], 7, kWidth / 2, rows));
    CUDA(cudaMemcpy2D(images[1], pitches[1], images[0], pitches[0], kWidth,
                      rows, cudaMemcpyDeviceToDevice));
    const char* last = static_cast<char*>(images[1]) + (rows - 1) * pitches[1];
    ExpectByte("inside the window", last + kWidth / 2 - 1, 7);
    ExpectByte("outside it", last + kWidth / 2, 1);
    for (void* image : images) CUDA(cudaFree(image));
  }
}
