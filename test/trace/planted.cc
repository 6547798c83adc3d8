// Three programs that run out of memory on a device of 1 GiB, each for another
// reason: planted demand|fragmentation|leak. The status is 3 if one does.
#include <array>
#include <string_view>

#include "cucache/allocator.h"

namespace {

// Every block is made on one line, so only whole stacks tell them apart.
void* Tensor(std::size_t mebibytes) { return cucache::Malloc(mebibytes << 20); }

void LoadWeights() {
  for (int i = 0; i < 4; ++i) Tensor(32);
}

void Forward(std::size_t size) {
  std::array<void*, 4> blocks{};
  for (void*& block : blocks) block = Tensor(size);
  for (void* block : blocks) cucache::Free(block);
}

void KeepSummary() { Tensor(2); }

// The blocks are of one size, so no allocator can tell which will last.
void Fragment() {
  std::array<void*, 300> scratch{};
  for (std::size_t i = 0; i < scratch.size(); ++i) {
    scratch[i] = Tensor(2);
    if (i % 3 == 2) KeepSummary();
  }
  for (void* block : scratch) cucache::Free(block);
  Tensor(400);
}

template <typename T>
void Leak(T size) {
  Tensor(size);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view fault = argc > 1 ? argv[1] : "";
  LoadWeights();
  for (int i = 0; i < 3; ++i) Forward(24);
  if (fault == "demand") Forward(256);
  if (fault == "fragmentation") Fragment();
  for (int i = 0; fault == "leak" && i < 70; ++i) {
    Forward(24);
    Leak(12);
  }
  return 0;
} catch (const cucache::OutOfMemory&) {
  return 3;
}
