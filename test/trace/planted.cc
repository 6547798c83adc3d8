// Programs that run out of memory on a device of 1 GiB, each for its own
// reason: planted NAME. The status is 3 if one does.
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <future>
#include <string_view>
#include <vector>

#include "cucache/allocator.h"
#include "cucache/simulator.h"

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

// As Fragment, with the lasting blocks from another thread, on a stream.
void FragmentAcrossStreams() {
  const cucache::Stream stream;
  cucache::Free(cucache::Malloc(800 << 20, stream), stream);
  std::vector<void*> scratch;
  for (int i = 0; i < 20; ++i) {
    scratch.push_back(cucache::Malloc(20 << 20, stream));
    std::async(std::launch::async, [&] {
      cucache::Malloc(20 << 20, stream);
    }).get();
  }
  for (void* block : scratch) cucache::Free(block, stream);
  Tensor(400);
}

// The driver rounds each of these up to 2 MiB.
void OddSizes() {
  for (int i = 0; i < 600; ++i) cucache::Malloc(1100 << 10);
}

// Little is ever live, but each graph keeps what it freed.
void CaptureGraphs() {
  auto& device =
      dynamic_cast<cucache::Simulator&>(*cucache::DefaultAllocator().driver());
  const cucache::Stream stream;
  std::vector<cucache::GraphScope> scopes;
  for (int i = 0; i < 5; ++i) {
    cucache::Simulator::GraphHandle graph = 0;
    scopes.emplace_back();
    device.BeginCapture(0, stream.handle());
    cucache::Free(cucache::Malloc(250 << 20, stream), stream);
    device.EndCapture(0, stream.handle(), &graph);
    scopes.back().Close();
  }
}

void EndBy(std::string_view how) {
  if (how == "term") std::raise(SIGTERM);
  if (how == "kill") std::raise(SIGKILL);
  if (how == "abort") std::abort();
  if (how == "_exit") _exit(0);
}

}  // namespace

// planted [NAME [ENDING | SHELL_COMMAND]]
int main(int argc, char** argv) try {
  const std::string_view fault = argc > 1 ? argv[1] : "";
  LoadWeights();
  if (fault == "parent" && std::system(argv[2]) != 0) return 1;
  for (int i = 0; i < 3; ++i) Forward(24);
  if (fault == "demand") Forward(256);
  if (fault == "huge") Tensor(2000);
  if (fault == "fragmentation") Fragment();
  if (fault == "streams") FragmentAcrossStreams();
  if (fault == "odd") OddSizes();
  if (fault == "graphs") CaptureGraphs();
  for (int i = 0; fault == "leak" && i < 70; ++i) {
    Forward(24);
    Leak(12);
  }
  if (argc > 2) EndBy(argv[2]);
  return 0;
} catch (const cucache::OutOfMemory&) {
  return 3;
}
