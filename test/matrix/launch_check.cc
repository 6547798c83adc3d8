// What launch.cu asks of CUDA, seen by the stand-in libcudart.
#include <cucache/matrix.h>

#include <cstdio>

#include "kernels/launch.h"
#include "tools/standin/standin.h"

int main() {
  using Kernel = cucache::detail::MapKernel<cucache::detail::Constant<float>>;
  constexpr int kRows = 70000;  // More tiles than a grid may be high.
  const cucache::Stream stream;
  cucache::CuMatrix<float> m(stream, kRows, 1025, cucache::kUndefined);

  bool as_expected = false;
  standin::SetKernelHook([&](const standin::KernelLaunch& launch) {
    const auto& kernel = *static_cast<Kernel*>(launch.arguments[0]);
    const auto& tiles =
        *static_cast<cucache::detail::Tiles*>(launch.arguments[1]);
    as_expected = launch.stream == stream.handle() && launch.grid[0] == 2 &&
                  launch.grid[1] == 65535 && launch.block[0] == 256 &&
                  tiles.y == kRows && kernel.out.data == m.Data() &&
                  kernel.function.value == 3 && kernel.layout.aligned;
    return cucache::Status::kInvalidValue;
  });
  try {
    m.Set(3);
  } catch (const cucache::DriverError& error) {
    std::printf("as arranged: %s\n", error.what());
    return as_expected ? 0 : 1;
  }
  return 2;
}
