// The allocator under each reading of cudaFree. By default the simulator's does
// not wait, and ruins any capture. A real one most likely waits for the device,
// and spares a capture when it is called in the relaxed mode.
#include <cuda_runtime_api.h>

#include <thread>

#include "cucache/allocator.h"
#include "test/driver/common.h"
#include "tools/standin/standin.h"

namespace cucache {
namespace {

Simulator& ResetWith(bool release_waits, bool release_ruins_capture) {
  return standin::Reset({.capacity = 256 * kMiB,
                         .release_waits = release_waits,
                         .release_ruins_capture = release_ruins_capture});
}

CuAllocatorOptions OnEachSource() {
  CuAllocatorOptions options;
  options.backend = Backend::kCuda;
  options.source =
      GENERATE(Source::kSegments, Source::kMapped, Source::kDirect);
  return options;
}

TEST_CASE("the two readings of cudaFree differ", "[release]") {
  const bool likely = GENERATE(false, true);
  Simulator& sim = ResetWith(likely, !likely);
  Driver& driver = *GetDriver(Backend::kCuda);
  StreamHandle stream = NewStream(driver);

  char* busy = NewMemory(driver, kPage);
  OK(sim.Launch(0, stream, {sim.Writes(busy, kPage)}));
  OK(driver.Release(0, kDevice, busy));
  CHECK(sim.Violations().empty() == likely);
  CHECK((sim.UnfinishedWork() == 0) == likely);

  char* idle = NewMemory(driver, kPage);
  cudaGraph_t graph = nullptr;
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == 0);
  driver.Release(0, kDevice, idle);
  CHECK((cudaStreamEndCapture(stream, &graph) == cudaSuccess) == likely);
}

// A cudaFree that waits deadlocks a kernel that is waiting for the host, so a
// warm program must make none.
TEST_CASE("a warm loop never waits in cudaFree", "[release]") {
  Simulator& sim = ResetWith(true, false);
  CuMemoryAllocator allocator(OnEachSource());
  const Stream stream(allocator);
  const auto step = [&] {
    void* kept = allocator.Malloc(20 * kMiB, stream);
    for (const std::size_t bytes : {std::size_t{512}, kMiB, 3 * kMiB}) {
      void* block = allocator.Malloc(bytes, stream);
      OK(sim.Launch(0, stream.handle(), {sim.Writes(block, bytes)}));
      allocator.Free(block, stream);
    }
    allocator.Free(kept, stream);
  };
  for (int i = 0; i < 3; ++i) step();

  const Stream other(allocator);
  bool finished = false;
  OK(sim.Launch(0, other.handle(), {}, [&] { finished = true; }));
  for (int i = 0; i < 20; ++i) step();
  CHECK(!finished);
  other.Synchronize();
  CHECK(sim.DescribeViolations() == "");
}

TEST_CASE("busy memory changes hands under each reading", "[release]") {
  const bool waits = GENERATE(false, true);
  Simulator& sim = ResetWith(waits, GENERATE(false, true));
  {
    CuMemoryAllocator allocator(OnEachSource());
    const Stream streams[] = {Stream(allocator), Stream(allocator)};
    // From 130 MiB no two fit, so each needs the memory of the one before.
    for (std::size_t i = 0; i < 8; ++i) {
      const Stream& stream = streams[i % 2];
      const std::size_t bytes = (70 + 20 * i) * kMiB;
      void* block = allocator.Malloc(bytes, stream);
      OK(sim.Launch(0, stream.handle(), {sim.Writes(block, bytes)}));
      allocator.Free(block, stream);
    }
    allocator.Trim();
    CHECK(sim.HeldBytes() == 0);
  }
  CHECK(sim.DescribeViolations() == "");
}

TEST_CASE("a scope's capture survives under each reading", "[release]") {
  const bool waits = GENERATE(false, true);
  Simulator& sim = ResetWith(waits, GENERATE(false, true));
  CuMemoryAllocator allocator(OnEachSource());
  const Stream stream(allocator);
  allocator.Free(allocator.Malloc(40 * kMiB, stream), stream);

  GraphScope scope(allocator);
  REQUIRE(cudaStreamBeginCapture(stream.handle(),
                                 cudaStreamCaptureModeGlobal) == cudaSuccess);
  void* block = allocator.Malloc(60 * kMiB, stream);
  OK(sim.Launch(0, stream.handle(), {sim.Writes(block, 60 * kMiB)}));
  allocator.Free(block, stream);
  std::thread([&] { allocator.Trim(); }).join();
  cudaGraph_t graph = nullptr;
  REQUIRE(cudaStreamEndCapture(stream.handle(), &graph) == cudaSuccess);
  scope.Close();

  cudaGraphExec_t launchable = nullptr;
  REQUIRE(cudaGraphInstantiate(&launchable, graph, 0) == cudaSuccess);
  allocator.Trim();
  REQUIRE(cudaGraphLaunch(launchable, stream.handle()) == cudaSuccess);
  scope.Release();
  allocator.Trim();
  CHECK(sim.HeldBytes() == 0);
  CHECK(sim.DescribeViolations() == "");
}

}  // namespace
}  // namespace cucache
