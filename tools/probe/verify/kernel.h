// The one kernel of the verifying jobs. It writes an owner's pattern to a
// block, or counts the words that no longer hold it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace verify {

using Word = unsigned long long;  // What atomicAdd takes.

struct Tally {
  Word checks;
  Word wrong_words;
  Word expected, found;  // The first wrong word.
};

struct Task {
  Word* words;
  std::size_t count;
  std::size_t stride;  // Every `stride`th word is touched.
  std::uint32_t owner;
  long long delay_cycles;
  Tally* tally;  // Null to write.
};

__host__ __device__ inline Word AddTo(Word* sum, Word amount) {
#ifdef __CUDA_ARCH__
  return atomicAdd(sum, amount);
#else
  *sum += amount;
  return *sum - amount;
#endif
}

// One thread's share. The rehearsal runs it on the host.
__host__ __device__ inline void RunThread(const Task& task, std::size_t thread,
                                          std::size_t threads) {
  const std::size_t step = threads * task.stride;
  for (std::size_t i = thread * task.stride; i < task.count; i += step) {
    const Word expected = Word{task.owner} << 32 | i;
    if (task.tally == nullptr) {
      task.words[i] = expected;
    } else if (const Word found = task.words[i];
               found != expected && AddTo(&task.tally->wrong_words, 1) == 0) {
      task.tally->expected = expected;
      task.tally->found = found;
    }
  }
  if (task.tally != nullptr && thread == 0) AddTo(&task.tally->checks, 1);
}

// For cudaLaunchKernel. Its one argument is a Task.
const void* PatternKernel();

}  // namespace verify
