// On a real GPU: the kernels against a device-to-device copy, and AddMatMat
// against cuBLAS called directly.
#include <cublas_v2.h>
#include <cucache/driver.h>
#include <cucache/matrix.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <string>

#include "tools/standin/standin.h"

namespace {

using cucache::kNoTrans;
using cucache::kTrans;
using Matrix = cucache::CuMatrix<float>;
using Work = std::function<void()>;

void Check(int status) {
  if (status != 0) {
    throw cucache::Error("CUDA or cuBLAS gave " + std::to_string(status));
  }
}

// Seconds for each call of the two, at best, in rounds that alternate so that
// both see the same clocks.
std::pair<double, double> Race(cudaStream_t stream, const Work& ours,
                               const Work& theirs) {
  constexpr int kCalls = 20;
  cudaEvent_t start = nullptr, stop = nullptr;
  Check(cudaEventCreate(&start));
  Check(cudaEventCreate(&stop));
  const auto time = [&](const Work& work) {
    Check(cudaEventRecord(start, stream));
    for (int i = 0; i < kCalls; ++i) work();
    Check(cudaEventRecord(stop, stream));
    Check(cudaEventSynchronize(stop));
    float milliseconds = 0;
    Check(cudaEventElapsedTime(&milliseconds, start, stop));
    return milliseconds / 1e3 / kCalls;
  };
  std::pair best(1e9, 1e9);
  for (int round = 0; round < 7; ++round) {
    best.first = std::min(best.first, time(ours));
    best.second = std::min(best.second, time(theirs));
  }
  Check(cudaEventDestroy(start));
  Check(cudaEventDestroy(stop));
  return best;
}

void Kernels(const cucache::Stream& stream) {
  // 256 MiB each, far more than any L2 cache, with padded rows.
  constexpr int kSide = 8190;
  constexpr double kBytes = sizeof(float) * double{kSide} * kSide;
  Matrix a(stream, kSide, kSide), b(a), out(a);
  cucache::CuVector<float> v(stream, kSide);
  std::vector<int> order(kSide);
  for (int r = 0; r < kSide; ++r) order[r] = kSide - 1 - r;
  const cucache::CuArray<int> indexes(stream, order);
  a.SetRandn();
  b.SetRandn();
  const Work copy = [&] {
    Check(cudaMemcpyAsync(out.Data(), a.Data(), static_cast<size_t>(kBytes),
                          cudaMemcpyDeviceToDevice, stream.handle()));
  };

  std::puts("Bytes that must move per second, against a copy (aim: 85%)");
  // `passes` counts the matrices read or written; the copy makes two.
  const auto measure = [&](const char* name, int passes, const Work& work) {
    const auto [ours, theirs] = Race(stream.handle(), work, copy);
    std::printf("  %-24s %6.0f GB/s %4.0f%%\n", name,
                passes * kBytes / ours / 1e9,
                100 * (passes / ours) / (2 / theirs));
  };
  measure("Set", 1, [&] { out.Set(1); });
  measure("CopyFromMat", 2, [&] { out.CopyFromMat(a); });
  measure("CopyFromMat, unaligned", 2, [&] {
    out.ColRange(0, kSide - 1).CopyFromMat(a.ColRange(1, kSide - 1));
  });
  measure("CopyFromMat, transposed", 2, [&] { out.CopyFromMat(a, kTrans); });
  measure("CopyRows", 2, [&] { out.CopyRows(a, indexes); });
  measure("Scale", 2, [&] { out.Scale(-1); });
  measure("AddMat", 3, [&] { out.AddMat(1, a); });
  measure("AddMatMatElements", 4, [&] { out.AddMatMatElements(1, a, b, 1); });
  measure("AddVecToRows", 2, [&] { out.AddVecToRows(1, v); });
  measure("Sigmoid", 2, [&] { out.Sigmoid(a); });
  measure("SoftMaxPerRow", 2, [&] { out.SoftMaxPerRow(a); });
  measure("AddRowSumMat", 1, [&] { v.AddRowSumMat(1, a, 0); });
  measure("AddColSumMat", 1, [&] { v.AddColSumMat(1, a, 0); });
}

void Products(const cucache::Stream& stream) {
  cublasHandle_t handle = nullptr;
  Check(cublasCreate(&handle));
  Check(cublasSetStream(handle, stream.handle()));
  std::puts("AddMatMat's time over cuBLAS's (aim: at most 1.02)");
  for (const int n : {256, 1024, 4096}) {
    Matrix a(stream, n, n), b(a), c(a);
    a.SetRandn();
    b.SetRandn();
    const float one = 1, zero = 0;
    const auto [ours, theirs] = Race(
        stream.handle(), [&] { c.AddMatMat(1, a, kNoTrans, b, kTrans, 0); },
        [&] {
          Check(cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, n, n, &one,
                            b.Data(), b.Stride(), a.Data(), a.Stride(), &zero,
                            c.Data(), c.Stride()));
        });
    std::printf("  %4d x %-4d %9.1f us %6.3f\n", n, n, ours * 1e6,
                ours / theirs);
  }
  Check(cublasDestroy(handle));
}

}  // namespace

int main() {
  std::string why_not = "libcudart is the stand-in";
  if (standin::Present() || !cucache::CudaAvailable(&why_not)) {
    std::printf("skipped, for want of a real GPU: %s\n", why_not.c_str());
    return 77;
  }
  cucache::SelectGpuId("yes");
  const cucache::Stream stream;
  cucache::DeviceInfo info;
  cucache::DefaultAllocator().driver()->GetDeviceInfo(stream.device(), &info);
  std::puts(info.name.c_str());
  Kernels(stream);
  Products(stream);
}
