// The free modes, under a program that never tells cucache of its streams.
#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <random>
#include <set>
#include <thread>
#include <vector>

#include "test/adapters/wrapped.h"

namespace cucache {
namespace {

// Threads that allocate, write and free at random, on non-blocking streams. It
// is correct under cudaMalloc and cudaFree: each block stays on one stream,
// and only the free stands between that and its next owner's.
class UnnamedStreams {
 public:
  explicit UnnamedStreams(Simulator& sim) : sim_(sim) {
    for (cudaStream_t& stream : streams_) {
      Expect(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    }
  }

  // Returns how many calls failed.
  int Run(unsigned seed, unsigned threads) {
    std::vector<std::thread> workers;
    for (unsigned i = 0; i < threads; ++i) {
      workers.emplace_back([=, this] { Work(seed * 100 + i); });
    }
    for (std::thread& worker : workers) worker.join();
    for (const Block& block : live_) Release(block);
    Expect(cudaDeviceSynchronize());
    return failures_;
  }

  // How often a block had the address of an earlier one.
  int reuses() const { return reuses_; }

 private:
  static constexpr int kSteps = 1200;
  static constexpr std::size_t kMostLive = 40;

  struct Block {
    void* pointer = nullptr;
    std::size_t bytes = 0;
    cudaStream_t stream = nullptr;
    bool pinned = false;
  };

  void Expect(cudaError_t error) { failures_ += error != cudaSuccess; }

  void Write(const Block& block) {
    failures_ += sim_.Launch(0, block.stream,
                             {Simulator::Writes(block.pointer, block.bytes)}) !=
                 Status::kSuccess;
  }

  Block Take(std::mt19937& random) {
    // Few distinct sizes, so that freed blocks are wanted again.
    Block block{.bytes = (std::size_t{1} + random() % 3) << (8 + random() % 14),
                .stream = streams_[random() % streams_.size()]};
    std::size_t pitch = 0;
    switch (random() % 8) {
      case 0:
        block.pinned = true;
        Expect(cudaMallocHost(&block.pointer, block.bytes));
        sim_.HostAccess(Simulator::Writes(block.pointer, block.bytes));
        break;
      case 1:
        Expect(cudaMallocManaged(&block.pointer, block.bytes));
        break;
      case 2:
        Expect(cudaMallocPitch(&block.pointer, &pitch, block.bytes / 4, 4));
        break;
      default:
        Expect(cudaMalloc(&block.pointer, block.bytes));
    }
    Write(block);
    return block;
  }

  void Release(const Block& block) {
    Write(block);
    Expect((block.pinned ? cudaFreeHost : cudaFree)(block.pointer));
  }

  void Work(unsigned seed) {
    std::mt19937 random(seed);
    for (int step = 0; step < kSteps; ++step) {
      const unsigned choice = random() % 100;
      if (choice == 0) {
        Expect(cudaDeviceSynchronize());
      } else if (choice < 3) {
        Expect(cudaStreamSynchronize(streams_[random() % streams_.size()]));
      } else {
        // Any thread may free what another took.
        Block block = Take(random);
        {
          const std::lock_guard lock(mutex_);
          reuses_ += !addresses_.insert(block.pointer).second;
          if (live_.size() < kMostLive) {
            live_.push_back(block);
            continue;
          }
          std::swap(block, live_[random() % live_.size()]);
        }
        Release(block);
      }
    }
  }

  Simulator& sim_;
  std::array<cudaStream_t, 4> streams_{};
  std::atomic<int> failures_ = 0;
  std::mutex mutex_;  // Guards the rest.
  std::set<void*> addresses_;
  int reuses_ = 0;
  std::vector<Block> live_;
};

TEST_CASE_METHOD(Wrapped, "Waiting and deferred frees protect unnamed streams",
                 "[threads]") {
  const FreeMode mode = GENERATE(FreeMode::kWait, FreeMode::kDeferred);
  const Source source =
      GENERATE(Source::kSegments, Source::kMapped, Source::kDirect);
  const unsigned threads = GENERATE(1, 3);
  CAPTURE(Name(mode), Name(source), threads);
  DefaultAllocator().SetOptions({.backend = Backend::kCuda, .source = source});
  SetFreeMode(mode);
  UnnamedStreams program(sim);
  CHECK(program.Run(threads, threads) == 0);
  CHECK(program.reuses() > 100);
  const CuAllocatorStats stats = GetStats();
  if (mode == FreeMode::kDeferred && source != Source::kDirect) {
    CHECK(stats.waits < stats.free_calls / 4);
  }
  DefaultAllocator().SelfCheck();
}

TEST_CASE_METHOD(Wrapped, "The same program races when its frees are async") {
  SetFreeMode(FreeMode::kAsync);
  UnnamedStreams(sim).Run(1, 1);
  CHECK(std::ranges::any_of(sim.Violations(), [](const auto& violation) {
    return violation.kind == Simulator::Violation::Kind::kRace;
  }));
  sim.ClearViolations();
}

TEST_CASE_METHOD(Wrapped, "The program's own wait ends a deferred free") {
  constexpr std::size_t kAll = 2 << 20;
  DefaultAllocator().SetOptions({.backend = Backend::kCuda, .limit = kAll});
  SetFreeMode(FreeMode::kDeferred);
  const auto step = [&] {
    void* block = nullptr;
    REQUIRE(!cudaMalloc(&block, kAll));
    CHECK(sim.UnfinishedWork() == 0);
    REQUIRE(!cudaMemsetAsync(block, 0, kBytes, stream));
    REQUIRE(!cudaFree(block));
    CHECK(sim.UnfinishedWork() > 0);
  };
  step();
  CHECK(!cudaDeviceSynchronize());
  step();
  CHECK(GetStats().waits == 0);

  // Neither a wait that fails nor one in another context counts.
  sim.FailCall(Simulator::Call::kSynchronizeDevice, Status::kUnknown);
  CHECK(cudaDeviceSynchronize() == cudaErrorUnknown);
  step();
  CHECK(GetStats().waits == 1);
  sim.SetForeignContext(true);
  CHECK(!cudaDeviceSynchronize());
  sim.SetForeignContext(false);
  step();
  CHECK(GetStats().waits == 2);
}

}  // namespace
}  // namespace cucache
