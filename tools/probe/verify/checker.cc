#include "tools/probe/verify/checker.h"

#include <algorithm>
#include <cstring>
#include <iostream>

#include "tools/standin/standin.h"

namespace verify {
namespace {

// A small grid leaves room for the kernels of other streams to run beside it.
constexpr unsigned kThreadsPerBlock = 256;
constexpr std::size_t kMostBlocks = 32;
constexpr long long kLateCycles = 300'000;  // About 0.2 ms.

// The stand-in cannot run a kernel, so the same code is queued as the body of a
// simulated one. That runs only once something waits for it, which lets
// unordered work overtake it, as on a GPU.
cucache::Status RunOnHost(const standin::KernelLaunch& launch) {
  cucache::Simulator& device = standin::Device();
  if (std::strstr(launch.name, "VerifyPattern") == nullptr) {
    return device.Launch(launch.device, launch.stream, {});
  }
  const Task task = *static_cast<const Task*>(launch.arguments[0]);
  return device.Launch(
      launch.device, launch.stream,
      {{task.words, task.count * sizeof(Word), task.tally == nullptr}},
      [task] { RunThread(task, 0, 1); });
}

void Launch(const Block& block, Tally* tally, cudaStream_t stream, Pace pace) {
  // Blocks start at multiples of 256 bytes, so one word in each shows any
  // overlap. A GPU has time for them all.
  Task task{static_cast<Word*>(block.pointer),     block.bytes / sizeof(Word),
            Rehearsing() ? 256 / sizeof(Word) : 1, block.owner,
            pace == Pace::kLate ? kLateCycles : 0, tally};
  void* arguments[] = {&task};
  const unsigned blocks =
      std::min(task.count / kThreadsPerBlock + 1, kMostBlocks);
  Must(cudaLaunchKernel(PatternKernel(), dim3(blocks), dim3(kThreadsPerBlock),
                        arguments, 0, stream),
       "launch a kernel");
}

std::string Describe(Word word) {
  return "word " + std::to_string(word & UINT32_MAX) + " of fill " +
         std::to_string(word >> 32);
}

}  // namespace

void Must(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return;
  throw std::runtime_error(std::string("cannot ") + action + ": " +
                           cudaGetErrorString(error) + " (CUDA error " +
                           std::to_string(error) + ")");
}

bool Rehearsing() {
  static const bool present = standin::Present();
  return present;
}

cudaStream_t NewStream() {
  cudaStream_t stream = nullptr;
  Must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
       "create a stream");
  return stream;
}

void Follow(cudaStream_t follower, cudaStream_t leader) {
  cudaEvent_t event = nullptr;
  Must(cudaEventCreateWithFlags(&event, cudaEventDisableTiming),
       "create an event");
  Must(cudaEventRecord(event, leader), "record an event");
  Must(cudaStreamWaitEvent(follower, event, 0), "wait for an event");
  Must(cudaEventDestroy(event), "destroy an event");
}

Checker::Checker() {
  if (Rehearsing()) standin::SetKernelHook(RunOnHost);
  Must(cudaMalloc(reinterpret_cast<void**>(&tally_), sizeof(Tally)),
       "allocate the tally");
  Clear();
}

Block Checker::Fill(void* pointer, std::size_t bytes, cudaStream_t stream,
                    Pace pace) {
  const Block block{pointer, bytes, ++owners_};
  Launch(block, nullptr, stream, pace);
  return block;
}

void Checker::Check(const Block& block, cudaStream_t stream, Pace pace) {
  Launch(block, tally_, stream, pace);
  ++expected_;
}

void Checker::Finish(const std::string& name, const std::string& remark) {
  Tally tally{};
  Must(cudaDeviceSynchronize(), "wait for the device");
  Must(cudaMemcpy(&tally, tally_, sizeof(tally), cudaMemcpyDeviceToHost),
       "read the tally");
  if (tally.wrong_words != 0) {
    throw Corruption(name + ": " + std::to_string(tally.wrong_words) +
                     " wrong words; in place of " + Describe(tally.expected) +
                     " was " + Describe(tally.found));
  }
  if (tally.checks == 0 || tally.checks != static_cast<Word>(expected_)) {
    throw std::runtime_error(name + ": " + std::to_string(tally.checks) +
                             " checks ran, of " + std::to_string(expected_));
  }
  if (Rehearsing() && !standin::Device().Violations().empty()) {
    throw std::runtime_error(name + ": " +
                             standin::Device().DescribeViolations());
  }
  std::cout << name << ": " << tally.checks << " checks passed" << remark
            << std::endl;
  Clear();
}

void Checker::Clear() {
  Must(cudaMemset(tally_, 0, sizeof(Tally)), "clear the tally");
  Must(cudaDeviceSynchronize(), "wait for the device");
  expected_ = 0;
}

}  // namespace verify
