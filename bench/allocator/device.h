// What the benchmarks run on: the stand-in libcudart, or a GPU.
#pragma once

#include <benchmark/benchmark.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "bench/workloads/workload.h"
#include "cucache/prices.h"

namespace bench {

// Throws std::bad_alloc for exhaustion, and std::runtime_error otherwise.
[[noreturn]] void Fail(cudaError_t error);
inline void Check(cudaError_t error) {
  if (error != cudaSuccess) [[unlikely]] {
    Fail(error);
  }
}

bool Simulated();
// "simulated", or the GPU's name. Throws if there is neither.
const std::string& DeviceName();
// The published prices, or those that the environment asks for.
const cucache::Prices& ChosenPrices();
// Gives the stand-in fresh devices, whose calls return at once unless they are
// `checked`. A GPU stays as it is. No allocator may hold memory.
void ResetDevice(std::size_t capacity = kDefaultCapacity, int devices = 1,
                 bool checked = false);

std::size_t FreeBytes();

// The stand-in recycles a block of a size that it has seen in a few steps, but
// forgets those sizes whenever it runs short of addresses. This gives it
// plenty, so that contestants that call it often are not charged for its
// searches.
void StockAddresses();

class RawStream {
 public:
  RawStream() {
    Check(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking));
  }
  RawStream(const RawStream&) = delete;
  RawStream& operator=(const RawStream&) = delete;
  ~RawStream() { cudaStreamDestroy(handle_); }

  cudaStream_t get() const { return handle_; }

 private:
  cudaStream_t handle_ = nullptr;
};

// Counts and prices the CUDA calls made in its lifetime, which only the
// stand-in can do.
class CallCounter {
 public:
  CallCounter();
  void Report(benchmark::State& state, double ops) const;

 private:
  std::uint64_t calls_ = 0;
  std::uint64_t driver_calls_ = 0;
  double events_ns_ = 0;
  cucache::CallCosts costs_;
};

// Adds a benchmark that starts on a fresh device and is labelled with it. An
// exception fails that benchmark alone, and makes AnyFailed true.
benchmark::internal::Benchmark* Add(
    const std::string& name, std::function<void(benchmark::State&)> body);
bool AnyFailed();

// Reports the time for one operation, where an iteration has `ops` of them.
void ReportTime(benchmark::State& state, double ops);
void ReportHeld(benchmark::State& state, std::size_t held, std::size_t live);

}  // namespace bench
