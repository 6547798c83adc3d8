// The CUDA driver's promises, seen from CUDA's side through the stand-in.
#include <cuda_runtime_api.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "test/driver/common.h"
#include "tools/standin/standin.h"

namespace cucache {
namespace {

struct OverStandin {
  explicit OverStandin(int devices = 2)
      : sim(standin::Reset({.devices = devices})) {
    OK(driver.DeviceCount(&devices));
    sim.ResetCounts();
  }
  ~OverStandin() { CHECK(sim.DescribeViolations().empty()); }

  Simulator& sim;
  Driver& driver = *GetDriver(Backend::kCuda);
};

TEST_CASE_METHOD(OverStandin, "an unused device gets no context", "[standin]") {
  char* p = NewMemory(driver, kPage, 1);
  StreamHandle stream = NewStream(driver, 1);
  EventHandle event = NewEvent(driver, 1);
  std::uint64_t id = 0;
  CaptureInfo capture;
  OK(driver.QueryCapture(0, stream, &capture));
  OK(driver.StreamId(stream, &id));
  OK(driver.RecordEvent(1, event, stream));
  OK(driver.WaitEvent(1, PerThreadStream(), event));
  OK(driver.QueryEvent(1, event));
  OK(driver.Release(1, kDevice, p));
  CHECK(!driver.HasContext(0));
  CHECK(driver.HasContext(1));
  // The same call made carelessly does create one.
  CHECK(cudaEventRecord(event, stream) == cudaSuccess);
  CHECK(driver.HasContext(0));
}

TEST_CASE("with one device, a warm call is one CUDA call", "[standin]") {
  OverStandin rig(1);
  StreamHandle stream = NewStream(rig.driver);
  EventHandle event = NewEvent(rig.driver);
  rig.sim.ResetCounts();
  int device = 0;
  std::uint64_t id = 0;
  CaptureInfo capture;
  OK(rig.driver.CurrentDevice(&device));
  OK(rig.driver.QueryCapture(0, stream, &capture));
  OK(rig.driver.StreamId(stream, &id));
  OK(rig.driver.RecordEvent(0, event, nullptr));
  CHECK(rig.sim.TotalCalls() == 4);
}

TEST_CASE_METHOD(OverStandin, "the last error is the user's", "[standin]") {
  void* p = nullptr;
  CHECK(driver.Allocate(1, kDevice, kMiB << 24, &p) == Status::kOutOfMemory);
  CHECK(cudaPeekAtLastError() == cudaSuccess);
  CHECK(cudaSetDevice(9) == cudaErrorInvalidDevice);
  OK(driver.Release(1, kDevice, NewMemory(driver, 256, 1)));
  CHECK(cudaGetLastError() == cudaErrorInvalidDevice);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE_METHOD(OverStandin, "the driver spares a capture", "[standin]") {
  const auto mode =
      GENERATE(cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal,
               cudaStreamCaptureModeRelaxed);
  cudaGraph_t graph = nullptr;
  REQUIRE(cudaStreamBeginCapture(cudaStreamPerThread, mode) == cudaSuccess);
  NewMemory(driver, 256);
  OK(driver.QueryEvent(0, NewEvent(driver)));
  CaptureInfo capture;
  OK(driver.QueryCapture(0, PerThreadStream(), &capture));
  CHECK(capture.id != 0);
  OK(driver.QueryCapture(0, nullptr, &capture));
  CHECK(capture.capturing);
  CHECK(cudaPeekAtLastError() == cudaSuccess);
  REQUIRE(cudaStreamEndCapture(cudaStreamPerThread, &graph) == cudaSuccess);

  // A bare cudaMalloc is refused as the mode says, so the mode was put back.
  void* p = nullptr;
  const bool elsewhere = GENERATE(false, true);
  const bool refused = elsewhere ? mode == cudaStreamCaptureModeGlobal
                                 : mode != cudaStreamCaptureModeRelaxed;
  REQUIRE(cudaStreamBeginCapture(cudaStreamPerThread, mode) == cudaSuccess);
  const auto allocate = [&] { cudaMalloc(&p, 256); };
  elsewhere ? std::thread(allocate).join() : allocate();
  CHECK((p == nullptr) == refused);
  CHECK(cudaStreamEndCapture(cudaStreamPerThread, &graph) ==
        (refused ? cudaErrorStreamCaptureInvalidated : cudaSuccess));
}

TEST_CASE_METHOD(OverStandin, "a foreign context is noticed", "[standin]") {
  sim.SetForeignContext(true);
  CHECK(driver.CheckContext() == Status::kForeignContext);
  OK(driver.SynchronizeDevice(1));
  CHECK(driver.CheckContext() == Status::kForeignContext);
  OK(driver.SetDevice(1));
  OK(driver.CheckContext());
  CHECK(cudaDeviceReset() == cudaSuccess);
  OK(driver.CheckContext());
}

TEST_CASE_METHOD(OverStandin, "a forked child leaves CUDA alone", "[standin]") {
  char* p = NewMemory(driver, 256);
  const pid_t child = fork();
  if (child == 0) {
    const bool right =
        driver.Release(0, kDevice, p) == Status::kNotInitialized &&
        standin::RefusedCalls() == 0 &&
        cudaFree(p) == cudaErrorInitializationError;
    _exit(right ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

TEST_CASE("a missing driver is explained", "[standin]") {
  standin::Reset();
  setenv("CUCACHE_STANDIN_ERROR", GENERATE("35", "100"), 1);
  std::string why;
  CHECK(!CudaAvailable(&why));
  // The simulator is suggested only where there is no card.
  const bool has_card = access("/proc/driver/nvidia", F_OK) == 0;
  CHECK((why.find("CUCACHE_BACKEND=sim") == std::string::npos) == has_card);
  unsetenv("CUCACHE_STANDIN_ERROR");
  CHECK(CudaAvailable());
}

TEST_CASE_METHOD(OverStandin, "cudaFreeAsync is ordered", "[standin]") {
  StreamHandle stream = NewStream(driver);
  void* p = nullptr;
  REQUIRE(cudaMallocAsync(&p, kPage, stream) == cudaSuccess);
  REQUIRE(cudaMemsetAsync(p, 0, 256, stream) == cudaSuccess);
  REQUIRE(cudaFreeAsync(p, stream) == cudaSuccess);
  CHECK(sim.HeldBytes() == kPage);
  REQUIRE(cudaStreamSynchronize(stream) == cudaSuccess);
  CHECK(sim.HeldBytes() == 0);
}

}  // namespace
}  // namespace cucache
