// The wrapper keeps its waits away from a program's graph captures.
#include <atomic>
#include <thread>

#include "test/adapters/wrapped.h"

extern "C" {
decltype(cudaStreamBeginCapture) cudaStreamBeginCapture_ptsz;
decltype(cudaStreamEndCapture) cudaStreamEndCapture_ptsz;
}

namespace cucache {
namespace {

// Lets this thread allocate while another captures in the global mode.
void Relax() {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
}

struct Capturing : Wrapped {
  // Allocates a block, and leaves `stream` writing to it.
  void* BusyBlock() const {
    void* block = nullptr;
    REQUIRE(!cudaMalloc(&block, kBytes));
    REQUIRE(!cudaMemsetAsync(block, 0, kBytes, stream));
    return block;
  }

  // True unless a capture is thought to be open.
  bool FreeWaits() const {
    SetFreeMode(FreeMode::kWait);
    CHECK(!cudaFree(BusyBlock()));
    return sim.UnfinishedWork() == 0;
  }

  static cudaStream_t NewStream() {
    cudaStream_t made = nullptr;
    REQUIRE(!cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
    return made;
  }

  cudaStream_t captured = NewStream();
  cudaGraph_t graph = nullptr;
};

TEST_CASE_METHOD(Capturing, "A free on another thread spares a capture") {
  SetFreeMode(GENERATE(FreeMode::kWait, FreeMode::kDeferred));
  const auto mode =
      GENERATE(cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal,
               cudaStreamCaptureModeRelaxed);
  void* busy = BusyBlock();
  REQUIRE(!cudaStreamBeginCapture(captured, mode));
  void* next = nullptr;
  int failures = 0;
  std::thread([&] {
    failures += cudaFree(busy) != cudaSuccess;
    Relax();
    failures += cudaMalloc(&next, kBytes) != cudaSuccess;
  }).join();
  CHECK(failures == 0);
  CHECK(next != busy);
  CHECK(!cudaStreamEndCapture(captured, &graph));
  CHECK(graph != nullptr);
  CHECK(!cudaFree(next));
  CHECK(FreeWaits());
}

TEST_CASE_METHOD(Capturing, "Frees wait again once every capture has ended") {
  REQUIRE(!cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed));
  REQUIRE(!cudaStreamBeginCapture_ptsz(nullptr, cudaStreamCaptureModeRelaxed));
  CHECK(!cudaStreamEndCapture(captured, &graph));
  CHECK_FALSE(FreeWaits());
  CHECK(!cudaStreamEndCapture(cudaStreamPerThread, &graph));
  CHECK(FreeWaits());
}

TEST_CASE_METHOD(Capturing, "Failed calls leave the count of captures right") {
  CHECK(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal));
  CHECK(cudaStreamEndCapture(captured, &graph));
  CHECK(FreeWaits());

  REQUIRE(!cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed));
  CHECK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed));
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaStreamEndCapture_ptsz(nullptr, &graph));
  CHECK_FALSE(FreeWaits());
  // The program ruins its own capture, which then ends with an error.
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaStreamEndCapture(captured, &graph));
  CHECK(FreeWaits());
}

TEST_CASE_METHOD(Capturing, "Captures survive a thread that keeps freeing",
                 "[threads]") {
  SetFreeMode(GENERATE(FreeMode::kWait, FreeMode::kDeferred));
  std::atomic<int> frees = 0;
  std::atomic<int> failures = 0;
  std::thread freer([&] {
    Relax();
    for (; frees < 500; ++frees) {
      void* block = nullptr;
      failures += cudaMalloc(&block, 1 << 20) != cudaSuccess;
      failures += cudaMemsetAsync(block, 0, kBytes, stream) != cudaSuccess;
      failures += cudaFree(block) != cudaSuccess;
      std::this_thread::yield();
    }
  });
  do {
    failures += cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal) !=
                cudaSuccess;
    // Each capture lasts for at least one free.
    for (const int seen = frees; frees < std::min(seen + 2, 500);) {
      std::this_thread::yield();
    }
    failures += cudaStreamEndCapture(captured, &graph) != cudaSuccess;
    cudaGraphDestroy(graph);
    std::this_thread::yield();
  } while (frees < 500);
  freer.join();
  CHECK(failures == 0);
}

}  // namespace
}  // namespace cucache
