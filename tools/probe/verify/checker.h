// Fills blocks and checks them with kernels, and says at the end whether any
// block's contents were disturbed.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "tools/probe/verify/kernel.h"

namespace verify {

inline constexpr std::size_t kMiB = std::size_t{1} << 20;

// Throws std::runtime_error unless `error` is cudaSuccess.
void Must(cudaError_t error, const char* action);

// Whether this runs over the stand-in, where the jobs are kept short.
bool Rehearsing();

cudaStream_t NewStream();

// Makes the later work of `follower` wait for the work of `leader` so far.
void Follow(cudaStream_t follower, cudaStream_t leader);

class Corruption : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Block {
  void* pointer = nullptr;
  std::size_t bytes = 0;
  std::uint32_t owner = 0;  // Each fill has a pattern of its own.
};

// A late kernel idles first, so that unordered work has time to overtake it.
enum class Pace { kPrompt, kLate };

// Fill and Check may be called from any thread.
class Checker {
 public:
  Checker();

  Block Fill(void* pointer, std::size_t bytes, cudaStream_t stream,
             Pace pace = Pace::kPrompt);
  void Check(const Block& block, cudaStream_t stream,
             Pace pace = Pace::kPrompt);

  // The checks that should have run by the end. A graph's run at each launch,
  // and not when they are captured.
  std::int64_t expected() const { return expected_; }
  void Expect(std::int64_t more) { expected_ += more; }

  // Waits for the device, prints a line for `name`, and starts afresh. Throws
  // Corruption if a check failed, and std::runtime_error if one never ran.
  void Finish(const std::string& name, const std::string& remark = "");

 private:
  void Clear();

  Tally* tally_ = nullptr;  // On the device, until the process ends.
  std::atomic<std::uint32_t> owners_{0};
  std::atomic<std::int64_t> expected_{0};
};

}  // namespace verify
