// Whether a steady call costs more beside many live blocks, in the shapes that
// could make it look at each gap between them.
//
//   valgrind --tool=callgrind --toggle-collect='*Steadily*' steady SHAPE BLOCKS
//
// counts the instructions of 1,024 calls, on a simulated device.
#include <array>
#include <iostream>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "cucache/allocator.h"
#include "cucache/simulator.h"

namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;

class Scene {
 public:
  Scene(std::string shape, std::size_t blocks)
      : shape_(std::move(shape)), allocator_(Options(shape_)) {
    // A fifth of the blocks go, and leave gaps.
    std::vector<void*> live(blocks + blocks / 4);
    for (void*& block : live) block = Take(256 + random_() % 16384, 0);
    while (live.size() > blocks) {
      std::swap(live[random_() % live.size()], live.back());
      allocator_.Free(live.back(), streams_[0]);
      live.pop_back();
    }
    if (shape_ == "view") {
      std::array<void*, 32> large{};
      for (void*& block : large) block = Take(256 * kMiB, 0);
      for (std::size_t i = 0; i < large.size(); i += 2) {
        allocator_.Free(large[i], streams_[0]);
      }
    } else if (shape_ == "limit") {
      allocator_.SetLimit(allocator_.GetStats().in_use_bytes + 65536);
    }
  }

  void Run(int turns) {
    for (int turn = 0; turn < turns; ++turn) {
      const int stream = shape_ == "turns" ? turn % 2 : 0;
      const bool together = shape_ == "one" || shape_ == "turns";
      std::array<void*, 32> blocks{};
      for (void*& block : blocks) {
        block = Take(NextSize(), stream);
        if (shape_ == "record") allocator_.RecordStream(block, streams_[1]);
        if (!together)
          allocator_.Free(std::exchange(block, nullptr), streams_[0]);
      }
      for (void* block : blocks) allocator_.Free(block, streams_[stream]);
    }
  }

 private:
  static cucache::CuAllocatorOptions Options(const std::string& shape) {
    cucache::CuAllocatorOptions options;
    options.driver = std::make_shared<cucache::Simulator>(
        cucache::SimulatorOptions{.checked = false, .junk_bytes = 0});
    if (shape == "view") options.source = cucache::Source::kMapped;
    return options;
  }
  void* Take(std::size_t bytes, int stream) {
    return allocator_.Malloc(bytes, streams_[stream]);
  }
  std::size_t NextSize() {
    if (shape_ == "record") return kMiB + random_() % (64 * kMiB);
    if (shape_ == "view") return 1024 * kMiB;
    return shape_ == "limit" ? 1024 : 256 + random_() % (4 * kMiB);
  }

  const std::string shape_;
  std::mt19937_64 random_{1};
  cucache::CuMemoryAllocator allocator_;
  const std::array<cucache::Stream, 2> streams_{cucache::Stream(allocator_),
                                                cucache::Stream(allocator_)};
};

[[gnu::noinline]] void Steadily(Scene& scene) { scene.Run(16); }

}  // namespace

int main(int argc, char** argv) {
  const std::string shapes = " one turns record view limit ";
  if (argc != 3 ||
      shapes.find(" " + std::string(argv[1]) + " ") == shapes.npos) {
    std::cerr << "usage: steady SHAPE BLOCKS, where SHAPE is one of" << shapes
              << "\n";
    return 2;
  }
  Scene scene(argv[1], std::stoul(argv[2]));
  scene.Run(8);
  Steadily(scene);
}
