// What a matrix adds to the cost of its allocation, on the simulated device: a
// cache hit makes no driver call, so no GPU would change it.
#include <cucache/matrix.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace {

constexpr int kPairs = 10000;
constexpr int kRounds = 2000;
constexpr double kAim = 1.3;

// So that the compiler can fold no check of the shape.
volatile int rows = 64;
volatile int cols = 100;

void Keep(const void* data, std::size_t stride) {
  asm volatile("" : : "r"(data), "r"(stride));
}

[[gnu::noinline]] void Bare() {
  for (int i = 0; i < kPairs; ++i) {
    std::size_t pitch = 0;
    void* block = cucache::MallocPitch(sizeof(float) * cols, rows, &pitch);
    Keep(block, pitch);
    cucache::Free(block);
  }
}

[[gnu::noinline]] void Matrix() {
  for (int i = 0; i < kPairs; ++i) {
    const cucache::CuMatrix<float> matrix(rows, cols, cucache::kUndefined);
    Keep(matrix.Data(), matrix.Stride());
  }
}

double Nanoseconds(void (*round)()) {
  const auto start = std::chrono::steady_clock::now();
  round();
  const std::chrono::duration<double, std::nano> taken =
      std::chrono::steady_clock::now() - start;
  return taken.count() / kPairs;
}

}  // namespace

int main() {
  cucache::SelectGpuId("no");
  // The best round of each is the one that nothing else disturbed.
  double bare = 1e9, matrix = 1e9;
  for (int round = 0; round < kRounds; ++round) {
    bare = std::min(bare, Nanoseconds(Bare));
    matrix = std::min(matrix, Nanoseconds(Matrix));
  }
  const double ratio = matrix / bare;
  std::printf(
      "MallocPitch and Free  %.1f ns\nCuMatrix, kUndefined  %.1f ns\n"
      "ratio                 %.2f (aim: at most %.1f)\n",
      bare, matrix, ratio, kAim);
  return ratio <= kAim ? 0 : 1;
}
