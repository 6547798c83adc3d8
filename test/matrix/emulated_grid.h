// What the emulated grid and the cuBLAS stand-in share.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "tools/standin/standin.h"

namespace cucache::test {

using Uses = std::vector<Simulator::Use>;

// Tells the race detector of a strided operand, and not of the gaps in it.
template <class T>
void Declare(Uses* uses, const T* data, std::int64_t rows, std::int64_t cols,
             std::int64_t stride, bool write = false) {
  if (rows == 0 || cols == 0) return;
  if (stride == 0) rows = 1;
  if (stride == cols) cols *= std::exchange(rows, 1);
  for (std::int64_t r = 0; r < rows; ++r) {
    uses->push_back({data + r * stride, sizeof(T) * cols, write});
  }
}

inline int CurrentDevice() {
  int device = 0;
  standin::Device().CurrentDevice(&device);
  return device;
}

// What must be free on the device for a cuBLAS handle to be made.
inline constexpr std::size_t kBlasHandleBytes = std::size_t{64} << 20;

// The cuBLAS handles that exist.
int LiveBlasHandles();

}  // namespace cucache::test
