// What the tests need from the stand-in and from PyTorch that Python cannot
// reach.
#include <c10/cuda/CUDACachingAllocator.h>

#include <string>
#include <vector>

#include "tools/standin/standin.h"

using Call = cucache::Simulator::Call;

#pragma GCC visibility push(default)
extern "C" {

std::size_t cache_info(int device) {
  std::size_t largest = 0;
  c10::cuda::CUDACachingAllocator::cacheInfo(device, &largest);
  return largest;
}

// The CUDA calls that one allocation and its free make.
std::size_t calls_for_pair(std::size_t bytes) {
  const std::size_t before = standin::Device().TotalCalls();
  c10::cuda::CUDACachingAllocator::get()->allocate(bytes);
  return standin::Device().TotalCalls() - before;
}

// Times that a stream or the host has been made to wait.
std::size_t waits() {
  std::size_t total = 0;
  for (const Call call : {Call::kWaitEvent, Call::kSynchronizeEvent,
                          Call::kSynchronizeStream, Call::kSynchronizeDevice}) {
    total += standin::Device().Calls(call);
  }
  return total;
}

void fail_next_event_record() {
  standin::Device().FailCall(Call::kRecordEvent, cucache::Status::kUnknown);
}

std::size_t device_bytes(int device) {
  return standin::Device().HeldBytes(device);
}

// Queues a kernel. Each three words are an address, its bytes, and whether they
// are written.
void launch(cudaStream_t stream, const std::size_t* words, int count) {
  std::vector<cucache::Simulator::Use> uses;
  for (int i = 0; i < count; i += 3) {
    uses.push_back({reinterpret_cast<const void*>(words[i]), words[i + 1],
                    words[i + 2] != 0});
  }
  standin::Device().Launch(0, stream, uses);
}

const char* take_violations() {
  static std::string text;
  text = standin::Device().DescribeViolations();
  standin::Device().ClearViolations();
  return text.c_str();
}

}  // extern "C"
#pragma GCC visibility pop
