// The wrapper fails where CUDA does, and nowhere else.
#include <thread>

#include "test/adapters/wrapped.h"

namespace cucache {
namespace {

TEST_CASE_METHOD(Wrapped, "A capturing thread is refused as CUDA refuses it") {
  SetFreeMode(GENERATE(FreeMode::kDefault, FreeMode::kDeferred));
  void* older = nullptr;
  void* block = nullptr;
  REQUIRE(!cudaMalloc(&older, kBytes));
  REQUIRE(!cudaMalloc(&block, kBytes));
  REQUIRE(!cudaFree(block));  // So that the next could be a hit.

  const bool frees = GENERATE(false, true);
  REQUIRE(!cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK((frees ? cudaFree(older) : cudaMalloc(&block, kBytes)) ==
        cudaErrorStreamCaptureUnsupported);
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(stream, &graph) ==
        cudaErrorStreamCaptureInvalidated);
  CHECK(!cudaFree(older));
}

TEST_CASE_METHOD(Wrapped, "cudaFree returns a kernel's fault") {
  void* block = nullptr;
  REQUIRE(!cudaMalloc(&block, kBytes));
  sim.SetStickyError(Status::kIllegalAddress);
  CHECK(cudaFree(block) == cudaErrorIllegalAddress);
  sim.ClearFailures();
}

TEST_CASE_METHOD(Wrapped, "cudaFree waits beside another device's capture",
                 "[.devices]") {
  REQUIRE(!cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  std::thread([&] {
    void* block = nullptr;
    cudaStream_t own = nullptr;
    CHECK(!cudaSetDevice(1));
    CHECK(!cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking));
    CHECK(!cudaMalloc(&block, kBytes));
    CHECK(!cudaMemsetAsync(block, 0, kBytes, own));
    CHECK(!cudaFree(block));
    CHECK(sim.UnfinishedWork() == 0);
    CHECK(!cudaStreamDestroy(own));
  }).join();
  cudaGraph_t graph = nullptr;
  CHECK(!cudaStreamEndCapture(stream, &graph));
}

}  // namespace
}  // namespace cucache
