// Trains a small network on minibatches of varying length, on a GPU if there is
// one. Usage: train [yes|no|optional], as Kaldi's --use-gpu.
#include <cucache/matrix.h>

#include <cstdio>
#include <exception>
#include <random>
#include <vector>

#include "network.h"

namespace {

using Matrix = cucache::CuMatrix<float>;

constexpr int kFeatures = 40;
constexpr int kHidden = 128;
constexpr int kClasses = 10;
constexpr int kMinFrames = 32;
constexpr int kMaxFrames = 256;
constexpr int kSteps = 200;
constexpr int kWarmUp = 20;  // Also the steps to a line of output.

// Made-up data: each frame is its class's centre plus noise.
class Corpus {
 public:
  Corpus() {
    centres_.SetRandn();
    centres_.Scale(0.5F);
    for (int i = 0; i < kClasses; ++i) one_hot_(i, i) = 1;
  }

  void Draw(int frames, Matrix* input, Matrix* targets) {
    std::vector<int> classes(frames);
    for (int& label : classes) label = static_cast<int>(random_() % kClasses);
    const cucache::CuArray<int> labels(classes);
    input->Resize(frames, kFeatures, cucache::kUndefined);
    input->SetRandn();
    input->AddRows(1, centres_, labels);
    targets->Resize(frames, kClasses, cucache::kUndefined);
    targets->CopyRows(one_hot_, labels);
  }

 private:
  std::mt19937 random_;
  Matrix centres_{kClasses, kFeatures};
  Matrix one_hot_{kClasses, kClasses};
};

void Pack(cucache::VirtualManager& manager) {
  manager.Pack();
  const cucache::VirtualStats stats = manager.GetStats();
  const std::size_t apart = stats.virtual_buffers.total_bytes;
  const std::size_t packed = stats.real_blocks.total_bytes;
  std::printf("%zu temporaries: %s packed into %s, saving %.0f%%\n",
              stats.virtual_buffers.count, cucache::FormatBytes(apart).c_str(),
              cucache::FormatBytes(packed).c_str(),
              100 - 100.0 * packed / apart);
}

unsigned long long DriverCalls() {
  unsigned long long calls = 0;
  for (const auto& pool : cucache::DefaultAllocator().GetAllStats()) {
    calls += pool.driver_calls;
  }
  return calls;
}

void Train() {
  cucache::VirtualManager manager;
  example::Network<float> network(
      manager, {kFeatures, kHidden, kHidden, kHidden, kHidden, kClasses},
      kMaxFrames);
  Pack(manager);

  Corpus corpus;
  std::mt19937 random;
  std::uniform_int_distribution<int> lengths(kMinFrames, kMaxFrames);
  unsigned long long warm_calls = 0;
  double loss = 0;
  for (int step = 1; step <= kSteps; ++step) {
    Matrix input, targets;
    // The longest first, so that warming up reaches the peak.
    corpus.Draw(step == 1 ? kMaxFrames : lengths(random), &input, &targets);
    loss += network.Backprop(input, targets);
    network.Update(0.02F);
    if (step == kWarmUp) warm_calls = DriverCalls();
    if (step % kWarmUp != 0) continue;
    std::printf("step %3d  loss %.4f\n", step, loss / kWarmUp);
    loss = 0;
  }
  std::printf("driver calls: %llu in the first %d steps, %llu after\n",
              warm_calls, kWarmUp, DriverCalls() - warm_calls);
}

}  // namespace

int main(int argc, char** argv) try {
  cucache::SelectGpuId(argc > 1 ? argv[1] : "optional");
  std::printf("computing on %s\n", cucache::CuDevice::Instantiate().Enabled()
                                       ? "a GPU"
                                       : "the host");
  Train();
  std::fflush(stdout);
  cucache::PrintMemoryUsage();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "train: %s\n", error.what());
  return 1;
}
