// Stands between PyTorch and whichever allocator it has, and times each call.
#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

#include <atomic>
#include <chrono>
#include <cstdint>

namespace {

namespace api = c10::cuda::CUDACachingAllocator;
using Clock = std::chrono::steady_clock;

api::CUDAAllocator* timed = nullptr;
std::atomic<std::int64_t> nanoseconds = 0;
std::atomic<std::int64_t> calls = 0;

struct Lap {
  Clock::time_point start = Clock::now();

  ~Lap() {
    nanoseconds += std::chrono::nanoseconds(Clock::now() - start).count();
    ++calls;
  }
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Call before CUDA is started.
void stopwatch_start() {
  timed = api::get();
  // Never destroyed, as tensors are freed through it at exit.
  static const auto& front =
      *new auto(torch::cuda::CUDAPluggableAllocator::createCustomAllocator(
          [](std::size_t bytes, int, cudaStream_t) {
            const Lap lap;
            return timed->raw_alloc(bytes);
          },
          [](void* pointer, std::size_t, int, cudaStream_t) {
            const Lap lap;
            timed->raw_delete(pointer);
          }));
  torch::cuda::CUDAPluggableAllocator::changeCurrentAllocator(front);
  timed->init(c10::cuda::device_count());
}

// Puts the allocator back, so that its statistics can be read.
void stopwatch_stop() { api::allocator = timed; }

std::int64_t stopwatch_take_nanoseconds() { return nanoseconds.exchange(0); }
std::int64_t stopwatch_take_calls() { return calls.exchange(0); }

}  // extern "C"
#pragma GCC visibility pop
