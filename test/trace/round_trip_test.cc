// Seeded random programs are recorded, and a replay of each recording must hold
// what the program held.
#include <cstdlib>
#include <future>
#include <random>

#include "cucache/simulator.h"
#include "test/support/catch.h"
#include "test/support/free_mode.h"
#include "test/trace/fuzz_target.h"
#include "trace/replay/capacity.h"
#include "trace/replay/settings.h"

namespace cucache::trace {
namespace {

// It allocates in every way, on the checked simulator with real captures. Its
// threads take turns, so that it has one order.
class RandomProgram {
 public:
  RandomProgram(Simulator& simulator, CuMemoryAllocator& allocator,
                unsigned seed)
      : simulator_(simulator), allocator_(allocator), random_(seed) {}

  void Run() {
    for (int turn = 0; turn < 12; ++turn) {
      if (OneIn(2)) {
        Work();
      } else {
        std::async(std::launch::async, [this] { Work(); }).get();
      }
      if (OneIn(2)) Capture();
      if (!graphs_.empty() && OneIn(4)) DestroyAGraph();
      if (OneIn(10)) allocator_.Trim();
    }
  }

 private:
  struct Graph {
    Simulator::GraphHandle handle = 0;
    std::optional<GraphScope> scope;
  };

  bool OneIn(unsigned n) { return random_() % n == 0; }

  StreamRef AnyStream() {
    const std::array<StreamRef, 7> all{StreamRef(),
                                       StreamRef(),
                                       streams_[0],
                                       streams_[1],
                                       streams_[2].handle(),
                                       LegacyStream(),
                                       StreamRef::ThreadDefault()};
    return all[random_() % all.size()];
  }

  void* Allocate(StreamRef stream) {
    const std::size_t bytes =
        1 + random_() % (std::size_t{4096} << random_() % 14);
    std::size_t pitch = 0;
    return OneIn(5) ? allocator_.MallocPitch(bytes / 8 + 1, 8, &pitch, stream)
                    : allocator_.Malloc(bytes, stream);
  }

  void Work() {
    const TagScope tag(OneIn(2) ? "=a \"tag\";=\n" : "");
    for (int i = 0; i < 40; ++i) {
      auto& [block, stream] = blocks_[random_() % blocks_.size()];
      if (OneIn(10)) allocator_.RecordStream(block, streams_[0]);
      allocator_.Free(block, OneIn(8) ? AnyStream() : stream);
      stream = AnyStream();
      block = Allocate(stream);
      if (OneIn(40)) {
        allocator_.ObserveDeviceWait([&] {
          return simulator_.SynchronizeDevice(0) == Status::kSuccess;
        });
      }
    }
  }

  void Capture() {
    Graph& graph = graphs_.emplace_back();
    if (!OneIn(3)) {
      OneIn(2) ? graph.scope.emplace(pool_) : graph.scope.emplace(allocator_);
    }
    const Stream& stream = streams_[1 + random_() % 2];
    const StreamRef name = OneIn(2) ? StreamRef(stream) : stream.handle();
    REQUIRE(simulator_.BeginCapture(0, stream.handle()) == Status::kSuccess);
    std::array<void*, 3> scratch{};
    for (int i = 0; i < 10; ++i) {
      void*& block = scratch[random_() % scratch.size()];
      allocator_.Free(block, name);
      block = Allocate(name);
    }
    for (void* block : scratch) allocator_.Free(block, name);
    REQUIRE(simulator_.EndCapture(0, stream.handle(), &graph.handle) ==
            Status::kSuccess);
    if (graph.scope) graph.scope->Close();
  }

  void DestroyAGraph() {
    Graph& graph = graphs_.front();
    simulator_.DestroyGraph(graph.handle);
    if (graph.scope && OneIn(2)) graph.scope->Release();
    graphs_.erase(graphs_.begin());
  }

  Simulator& simulator_;
  CuMemoryAllocator& allocator_;
  std::mt19937 random_;
  const std::array<Stream, 3> streams_{Stream(allocator_), Stream(allocator_),
                                       Stream(allocator_)};
  GraphPool pool_{allocator_};
  std::vector<Graph> graphs_;
  std::array<std::pair<void*, StreamRef>, 30> blocks_{};
};

TEST_CASE("A replay holds what the recorded program held") {
  const char* soak = std::getenv("CUCACHE_TEST_SEEDS");
  const unsigned seed = GENERATE_COPY(range(0, soak ? std::atoi(soak) : 3));
  const InFreeMode mode{
      GENERATE(FreeMode::kWait, FreeMode::kDeferred, FreeMode::kAsync)};
  CuAllocatorOptions options;
  options.source =
      GENERATE(Source::kSegments, Source::kMapped, Source::kDirect);
  options.prefer = seed % 3 == 1 ? Prefer::kOverlap : Prefer::kMemory;
  options.memory_factor = seed % 3 == 2 ? 1.1 : 1.25;
  CAPTURE(seed, Name(GetFreeMode()), Name(options.source));

  const MemoryFile file;
  const auto simulator = std::make_shared<Simulator>(
      SimulatorOptions{.capacity = std::size_t{3} << 30, .junk_bytes = 0});
  options.driver = simulator;
  options.trace = file.path();
  CuAllocatorStats ran;
  {
    CuMemoryAllocator allocator(options);
    RandomProgram(*simulator, allocator, seed).Run();
    ran = allocator.GetStats();
  }

  // The replay learns everything from the file, whatever the mode is now.
  const InFreeMode other_mode{FreeMode::kDefault};
  const Trace trace = LoadTrace(file.path());
  CHECK(trace.warnings.empty());
  CHECK_FALSE(trace.program.lacks_end);
  CHECK(trace.peak_live_bytes == ran.peak_in_use_bytes);
  ReplayOptions replay;
  replay.allocator = OptionsOf(trace.program);
  replay.as_recorded = trace.program.recorded();
  REQUIRE(ChooseDevice(trace, replay));
  const ReplayResult result = Replay(trace, replay);
  CHECK(result.capacity_bytes == std::size_t{3} << 30);
  CHECK(result.peak_held_bytes >= 0.99 * ran.peak_held_bytes);
  CHECK(result.peak_held_bytes <= 1.01 * ran.peak_held_bytes);
}

}  // namespace
}  // namespace cucache::trace
