// The wrapper on several devices. What it learns of peers lasts for the
// process, so these run in one of their own, on a stand-in with four devices.
#include <chrono>
#include <future>
#include <thread>

#include "test/adapters/wrapped.h"

namespace cucache {
namespace {

struct Devices : Wrapped {
  Devices() { REQUIRE(sim.options().devices == 4); }
  ~Devices() { cudaSetDevice(0); }

  static void* BlockOn(int device) {
    void* block = nullptr;
    REQUIRE(!cudaSetDevice(device));
    REQUIRE(!cudaMalloc(&block, kBytes));
    return block;
  }
  static cudaStream_t StreamOn(int device) {
    cudaStream_t made = nullptr;
    REQUIRE(!cudaSetDevice(device));
    REQUIRE(!cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
    return made;
  }

  // The fixture fails if that races with other work.
  static void FreeAndOverwrite(void* block, int device) {
    REQUIRE(!cudaSetDevice(device));
    REQUIRE(!cudaFree(block));
    REQUIRE(!cudaDeviceSynchronize());
    void* next = BlockOn(device);
    REQUIRE(!cudaMemsetAsync(next, 0, kBytes, nullptr));
    REQUIRE(!cudaFree(next));
  }
};

TEST_CASE_METHOD(Devices, "cudaFree covers a peer's work", "[.devices]") {
  SetFreeMode(GENERATE(FreeMode::kWait, FreeMode::kDeferred));
  cudaStream_t peer = StreamOn(1);
  cudaDeviceEnablePeerAccess(0, 0);
  cudaGetLastError();  // It may be enabled already.
  for (int i = 0; i < 3; ++i) {
    void* block = BlockOn(0);
    REQUIRE(!cudaDeviceSynchronize());
    REQUIRE(sim.Launch(1, peer, {Simulator::Writes(block, kBytes)}) ==
            Status::kSuccess);
    FreeAndOverwrite(block, 0);
  }
}

TEST_CASE_METHOD(Devices, "cudaFree covers a copy between devices",
                 "[.devices]") {
  SetFreeMode(GENERATE(FreeMode::kWait, FreeMode::kDeferred));
  void* from = BlockOn(2);
  void* to = BlockOn(1);
  REQUIRE(!cudaMemcpyPeerAsync(to, 1, from, 2, kBytes, StreamOn(1)));
  FreeAndOverwrite(from, 2);
  CHECK(!cudaFree(to));
}

TEST_CASE_METHOD(Devices, "cudaFree leaves other devices running",
                 "[.devices]") {
  void* busy = BlockOn(3);
  REQUIRE(!cudaMemsetAsync(busy, 0, kBytes, StreamOn(3)));
  CHECK(!cudaFree(BlockOn(0)));
  CHECK(sim.UnfinishedWork() == 1);
  CHECK(!cudaFree(busy));
  CHECK(cucacheNotePeerAccess(-1, 0) == cudaErrorInvalidValue);
  cucacheGetLastError();
}

// As in a collective, which device 3 cannot finish until device 0 has joined.
TEST_CASE_METHOD(Devices, "A wait for one device holds up no other's thread",
                 "[.devices]") {
  const FreeMode mode = GENERATE(FreeMode::kWait, FreeMode::kDeferred);
  SetFreeMode(mode);
  CHECK(!cudaFree(BlockOn(0)));
  static thread_local bool to_be_held = false;
  std::promise<void> waiting;
  std::promise<void> joined;
  bool timed_out = false;  // Only so that a deadlock fails, and does not hang.
  sim.SetHook([&](Simulator::Call call) {
    if (call != Simulator::Call::kSynchronizeDevice) return;
    if (!std::exchange(to_be_held, false)) return;
    waiting.set_value();
    timed_out = joined.get_future().wait_for(std::chrono::minutes(1)) ==
                std::future_status::timeout;
  });
  std::thread other([] {
    cudaSetDevice(3);
    for (to_be_held = true; to_be_held;) {
      void* block = nullptr;
      cudaMalloc(&block, 64 << 20);
      cudaFree(block);
    }
  });
  waiting.get_future().wait();
  CHECK(!cudaDeviceSynchronize());
  cudaGraph_t graph = nullptr;
  CHECK(!cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  joined.set_value();
  other.join();
  CHECK(!cudaStreamEndCapture(stream, &graph));
  CHECK(!cudaGraphDestroy(graph));
  sim.SetHook(nullptr);
  CHECK_FALSE(timed_out);
}

}  // namespace
}  // namespace cucache
