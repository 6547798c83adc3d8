// Calls that name no stream, held to what cudaMalloc and cudaFree do.
#include "test/hazards/rig.h"

namespace hazards {
namespace {

TEST_CASE("With no stream, jobs on any streams never share a block",
          "[no-stream]") {
  ON_EVERY_SOURCE;
  const MemoryKind kind =
      GENERATE(MemoryKind::kDevice, MemoryKind::kPinned, MemoryKind::kManaged);
  const std::size_t bytes = GENERATE(std::size_t{4096}, kBytes);
  Rig rig(options);
  const std::array jobs{User(*rig, Form::kRaw), User(*rig, Form::kRaw),
                        User(*rig, Form::kLegacy)};
  for (int i = 0; i < 30; ++i) {
    rig->Free(jobs[i % 3].Write(rig.Allocate(kind, bytes), bytes));
  }
  CHECK(rig->GetStats(0, kind).peak_held_bytes <= 8 * kBytes);
}

TEST_CASE("The free mode governs every allocator", "[no-stream]") {
  ON_SPLITTING_SOURCES;
  const FreeMode mode = GENERATE(FreeMode::kDefault, FreeMode::kDeferred,
                                 FreeMode::kWait, FreeMode::kAsync);
  CAPTURE(mode);
  Rig rig(options);
  const User user(*rig, Form::kLegacy);
  const InFreeMode chosen(mode);
  void* block = rig->Malloc(4096);
  for (int i = 0; i < 3; ++i) {
    rig->Free(user.Write(block, 4096));
    CHECK((rig.sim.UnfinishedWork() == 0) == (mode == FreeMode::kWait));
    void* last = std::exchange(block, rig->Malloc(4096));
    CHECK((block == last) ==
          (mode == FreeMode::kWait || mode == FreeMode::kAsync));
  }
}

TEST_CASE("A scratch loop with no stream seldom waits, and only in Free",
          "[no-stream]") {
  ON_SPLITTING_SOURCES;
  Rig rig(options);
  const User user(*rig, Form::kRaw);
  for (int i = 0; i < 2000; ++i) {
    const std::uint64_t waits = rig.sim.Calls(Call::kSynchronizeDevice);
    void* block = user.Write(rig->Malloc(4096), 4096);
    if (rig.sim.Calls(Call::kSynchronizeDevice) != waits) FAIL("Malloc waited");
    rig->Free(block);
  }
  CHECK(rig.sim.Costs().host_waits <= 20);
  CHECK(rig.sim.PeakHeldBytes() <= 4 * kMiB);
}

TEST_CASE("What a cached pair of calls asks CUDA", "[no-stream]") {
  ON_SPLITTING_SOURCES;
  options.long_lived_streams = GENERATE(false, true);
  Rig rig(options);
  const Stream stream(*rig);
  const auto questions = [&](StreamRef order) {
    for (int i = 0; i < 3; ++i) rig->Free(rig->Malloc(256, order), order);
    rig.sim.ResetCounts();
    void* block = rig->Malloc(256, order);
    const std::uint64_t in_malloc = rig.sim.TotalCalls();
    rig->Free(block, order);
    return std::pair<int, int>(in_malloc, rig.sim.TotalCalls() - in_malloc);
  };
  CHECK(questions({}) == std::pair(1, 1));
  CHECK(questions(stream) == std::pair(options.long_lived_streams ? 0 : 1, 0));
  CHECK(questions(cudaStreamLegacy) == std::pair(0, 0));
  CHECK(questions(StreamRef::ThreadDefault()) == std::pair(0, 0));
}

TEST_CASE("A wait asks about few Streams, however many there are",
          "[no-stream]") {
  ON_SOURCES(Source::kSegments);
  Rig rig(options);
  const User first(*rig, Form::kStream);
  std::vector<Stream> more;
  while (more.size() < 200) more.emplace_back(*rig);
  void* block = rig->Malloc(kBytes);
  rig.sim.ResetCounts();
  rig->Free(block, StreamRef::Synchronous());
  CHECK(rig.sim.Calls(Call::kQueryCapture) <= 20);

  // One that has been named since is among them.
  CUDA_OK(cudaStreamBeginCapture(first.handle(), cudaStreamCaptureModeGlobal));
  first.Churn(*rig, 256);
  OnAnotherThread([&] { CHECK(rig->Trim() == 0); });
  cudaGraph_t graph = nullptr;
  CUDA_OK(cudaStreamEndCapture(first.handle(), &graph));
}

TEST_CASE("A waiting free reports a kernel's fault", "[no-stream]") {
  ON_EVERY_SOURCE;
  // A deferred free of all that is in use waits too.
  const InFreeMode mode(GENERATE(FreeMode::kWait, FreeMode::kDefault));
  Rig rig(options);
  void* block = rig->Malloc(kBytes);
  rig.sim.SetStickyError(Status::kIllegalAddress);
  CHECK_THROWS_WITH(rig->Free(block), Says("CUDA error 700"));
  CHECK(rig->LiveBlocks().empty());
}

TEST_CASE("A failure that is recovered from leaves the program's error",
          "[no-stream]") {
  ON_EVERY_SOURCE;
  Rig rig(options);
  rig->Free(rig->Malloc(kBytes));
  REQUIRE(cudaSetDevice(7) == cudaErrorInvalidDevice);
  rig.sim.FailCall(options.source == Source::kMapped ? Call::kCreatePhysical
                                                     : Call::kAllocate,
                   Status::kOutOfMemory);
  void* block = rig->Malloc(64 * kBytes);
  CHECK(rig.sim.InjectedFailures() == 1);

  // Nor does looking for a capture erase it.
  CUDA_OK(cudaStreamBeginCapture(cudaStreamPerThread,
                                 cudaStreamCaptureModeRelaxed));
  rig->Free(block);
  cudaGraph_t graph = nullptr;
  CUDA_OK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
  CHECK(cudaGetLastError() == cudaErrorInvalidDevice);
}

TEST_CASE("NVTX is refused where it cannot be had", "[no-stream]") {
  struct Mute : Simulator {
    bool CanAnnounce() const override { return false; }
  };
  CuAllocatorOptions options;
  options.nvtx = true;
  options.driver = std::make_shared<Mute>();
  CHECK_THROWS_WITH(CuMemoryAllocator(options).Malloc(1), Says("CUCACHE_NVTX"));
}

TEST_CASE("Frees that wait at once lose sight of no block", "[no-stream]") {
  ON_SOURCES(Source::kDirect);
  Rig rig(options, {.devices = 2});
  CUDA_OK(cudaSetDevice(1));
  const User elsewhere(*rig, Form::kStream);
  CUDA_OK(cudaSetDevice(0));
  const User here(*rig, Form::kStream);
  void* first = rig.Allocate(MemoryKind::kPinned, kBytes);
  void* second = rig.Allocate(MemoryKind::kPinned, kBytes);
  void* small = rig.Allocate(MemoryKind::kPinned, 256);
  bool met = false;
  rig.sim.SetHook([&](Call call) {
    if (call != Call::kSynchronizeDevice || std::exchange(met, true)) return;
    OnAnotherThread([&] {
      rig->Free(second, StreamRef::Deferred());
      rig->Free(small, StreamRef::Deferred());
    });
  });
  rig->Free(first, StreamRef::Deferred());
  CHECK(met);
  rig->Trim();
  CHECK(rig->GetStats(0, MemoryKind::kPinned).held_bytes == 0);
}

}  // namespace
}  // namespace hazards
