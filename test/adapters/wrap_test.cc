// This program is linked with the wrapper, and runs over the stand-in.
#include <cuda_runtime_api.h>

#include <type_traits>

#include "test/adapters/common.h"
#include "tools/standin/standin.h"

extern "C" {
decltype(cudaMalloc) __real_cudaMalloc;
decltype(cudaFreeAsync) cudaFreeAsync_ptsz;
}

namespace cucache {
namespace {

// The namesakes convert to pointers to CUDA's functions.
template <typename Function>
constexpr bool Matches(Function*, std::type_identity_t<Function>*) {
  return true;
}
static_assert(Matches(cudaMalloc, cucacheMalloc) &&
              Matches(cudaMallocPitch, cucacheMallocPitch) &&
              Matches(cudaMallocAsync, cucacheMallocAsync) &&
              Matches(cudaMallocHost, cucacheMallocHost) &&
              Matches(cudaHostAlloc, cucacheHostAlloc) &&
              Matches(cudaMallocManaged, cucacheMallocManaged) &&
              Matches(cudaFree, cucacheFree) &&
              Matches(cudaFreeAsync, cucacheFreeAsync) &&
              Matches(cudaFreeHost, cucacheFreeHost));

struct Wrapped {
  Wrapped() {
    DefaultAllocator().SetOptions({.backend = Backend::kCuda});
    SetAsyncFree(false);
    cudaGetLastError();
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  }
  ~Wrapped() {
    cudaDeviceSynchronize();
    CHECK(DefaultAllocator().LiveBlocks().empty());
    Trim();
    CHECK(sim.LiveAllocations() == 0);
    INFO(sim.DescribeViolations());
    CHECK(sim.Violations().empty());
  }

  Simulator& sim = standin::Device();
  cudaStream_t stream = nullptr;
};

TEST_CASE_METHOD(Wrapped, "Each wrapped allocation comes from the pool") {
  void* blocks[5] = {};
  size_t pitch = 0;
  REQUIRE(!cudaMalloc(&blocks[0], kBytes));
  REQUIRE(!cudaMallocPitch(&blocks[1], &pitch, 100, 100));
  REQUIRE(!cudaMallocManaged(&blocks[2], kBytes));
  REQUIRE(!cudaMallocHost(&blocks[3], kBytes));
  REQUIRE(!cudaHostAlloc(&blocks[4], kBytes, cudaHostAllocMapped));
  CHECK(GetStats().live_blocks == 2);
  CHECK(GetStats(0, MemoryKind::kManaged).live_blocks == 1);
  CHECK(GetStats(0, MemoryKind::kPinned).live_blocks == 2);
  for (int i = 0; i < 5; ++i) {
    REQUIRE(!cudaMemsetAsync(blocks[i], 0, kBytes, stream));
    CHECK(!(i < 3 ? cudaFree : cudaFreeHost)(blocks[i]));
    CHECK(sim.UnfinishedWork() == 0);
  }
}

TEST_CASE_METHOD(Wrapped, "What is not the pool's goes on to CUDA") {
  SetAsyncFree(GENERATE(false, true));
  void* blocks[5] = {};
  REQUIRE(!__real_cudaMalloc(&blocks[0], kBytes));
  REQUIRE(!cudaMallocManaged(&blocks[1], kBytes, cudaMemAttachHost));
  REQUIRE(!cudaHostAlloc(&blocks[2], kBytes, cudaHostAllocWriteCombined));
  REQUIRE(!cudaMallocAsync(&blocks[3], kBytes, stream));
  REQUIRE(!cudaMallocAsync(&blocks[4], kBytes, cudaStreamPerThread));
  CHECK(DefaultAllocator().LiveBlocks().empty());
  CHECK(!cudaFree(blocks[0]));
  CHECK(!cudaFree(blocks[1]));
  CHECK(!cudaFreeHost(blocks[2]));
  CHECK(!cudaFreeAsync(blocks[3], stream));
  CHECK(!cudaFreeAsync_ptsz(blocks[4], nullptr));
  const std::uint64_t calls = sim.Calls(Simulator::Call::kOther);
  CHECK(!cudaFree(nullptr));
  CHECK(sim.Calls(Simulator::Call::kOther) == calls + 1);
  CHECK(!cudaGetLastError());
}

TEST_CASE_METHOD(Wrapped, "A double free cannot release a whole segment") {
  void* first = nullptr;
  void* second = nullptr;
  REQUIRE(!cudaMalloc(&first, kBytes));
  REQUIRE(!cudaMalloc(&second, kBytes));
  const std::size_t allocations = sim.LiveAllocations();
  CHECK(!cudaFree(first));
  CHECK(cudaFree(first) == cudaErrorInvalidValue);
  CHECK(cudaFreeAsync(first, stream) == cudaErrorInvalidValue);
  CHECK(sim.LiveAllocations() == allocations);
  CHECK(!cudaFree(second));
}

TEST_CASE_METHOD(Wrapped, "cudaFreeAsync takes a block from cudaMalloc") {
  void* block = nullptr;
  for (const bool per_thread : {false, true}) {
    REQUIRE(!cudaMalloc(&block, kBytes));
    REQUIRE(!cudaMemsetAsync(block, 0, kBytes,
                             per_thread ? cudaStreamPerThread : stream));
    CHECK(!(per_thread ? cudaFreeAsync_ptsz(block, nullptr)
                       : cudaFreeAsync(block, stream)));
    CHECK(sim.UnfinishedWork() > 0);
  }
}

TEST_CASE_METHOD(Wrapped, "cudaGetLastError sees the pool's failures") {
  void* block = nullptr;
  CHECK(cudaMalloc(&block, std::size_t{1} << 42) == cudaErrorMemoryAllocation);
  CHECK(cudaPeekAtLastError() == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(cudaSetDevice(9) == cudaErrorInvalidDevice);
  CHECK(cudaGetLastError() == cudaErrorInvalidDevice);
}

TEST_CASE_METHOD(Wrapped, "The pool forgets a device that is reset") {
  void* block = nullptr;
  REQUIRE(!cudaMalloc(&block, kBytes));
  sim.FailCall(Simulator::Call::kSynchronizeDevice, Status::kUnknown);
  CHECK(cudaDeviceReset() == cudaErrorUnknown);
  CHECK(!cudaMemset(block, 0, kBytes));

  CHECK(!cudaDeviceReset());
  CHECK(GetStats().held_bytes == 0);
  REQUIRE(!cudaMalloc(&block, kBytes));
  CHECK(!cudaMemset(block, 0, kBytes));
  CHECK(!cudaFree(block));
}

}  // namespace
}  // namespace cucache
