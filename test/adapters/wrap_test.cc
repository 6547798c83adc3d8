// This program is linked with the wrapper, and runs over the stand-in.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <random>
#include <type_traits>
#include <utility>
#include <vector>

#include "test/adapters/wrapped.h"

extern "C" {
decltype(cudaMalloc) __real_cudaMalloc;
decltype(cudaFree) __real_cudaFree;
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
              Matches(cudaMemGetInfo, cucacheMemGetInfo) &&
              Matches(cudaFreeAsync, cucacheFreeAsync) &&
              Matches(cudaFreeHost, cucacheFreeHost));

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

TEST_CASE_METHOD(Wrapped, "cudaMalloc's blocks are aligned for textures") {
  SetFreeMode(GENERATE(FreeMode::kWait, FreeMode::kDeferred, FreeMode::kAsync));
  std::vector<void*> blocks(8);
  for (void*& block : blocks) {
    REQUIRE(!cudaMalloc(&block, 700));
    CHECK(reinterpret_cast<std::uintptr_t>(block) % 512 == 0);
  }
  for (void* block : blocks) CHECK(!cudaFree(block));
}

TEST_CASE_METHOD(Wrapped, "What is not the pool's goes on to CUDA") {
  SetFreeMode(GENERATE(FreeMode::kDefault, FreeMode::kAsync));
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

TEST_CASE_METHOD(Wrapped, "A free that is not seen harms no other block") {
  SetFreeMode(GENERATE(FreeMode::kWait, FreeMode::kDeferred, FreeMode::kAsync));
  std::mt19937 random(GENERATE(1, 2, 3));
  std::vector<std::pair<void*, std::size_t>> live;
  int freed_unseen = 0;
  for (int step = 0; step < 400; ++step) {
    const std::size_t bytes = std::size_t{256} << random() % 18;
    auto& [block, size] = live.emplace_back(nullptr, bytes);
    REQUIRE(!cudaMalloc(&block, size));
    if (live.size() < 6) continue;
    std::swap(live[random() % live.size()], live.back());
    void* const doomed = live.back().first;
    live.pop_back();
    if (random() % 3 != 0) {
      REQUIRE(!cudaFree(doomed));
    } else if (__real_cudaFree(doomed) != cudaSuccess) {
      REQUIRE(!cudaFree(doomed));
      sim.ClearViolations();
    } else {
      ++freed_unseen;
      // The library hands the program a smaller block of its own.
      void* other = nullptr;
      REQUIRE(!__real_cudaMalloc(&other, 2 << 20));
      if (other == doomed || cucacheOwns(other) == 0) {
        REQUIRE(!cudaFree(other));
      } else {
        REQUIRE(!__real_cudaFree(other));
      }
    }
    for (const auto& [each, each_size] : live) {
      REQUIRE(sim.Launch(0, stream, {Simulator::Writes(each, each_size)}) ==
              Status::kSuccess);
    }
    REQUIRE(!cudaDeviceSynchronize());
    DefaultAllocator().SelfCheck();
  }
  CHECK(freed_unseen > 0);
  // The pool still counts as live whatever it has not seen come round again.
  REQUIRE(!cudaDeviceReset());
  sim.ClearViolations();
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

TEST_CASE_METHOD(Wrapped, "cudaStreamDestroy ends a long-lived stream") {
  DefaultAllocator().SetOptions({.backend = Backend::kCuda,
                                 .limit = 2 << 20,
                                 .long_lived_streams = true});
  // The stand-in gives each new stream the last one's handle.
  for (int i = 0; i < 3; ++i) {
    void* block = Malloc(2 << 20, stream);
    REQUIRE(!cudaMemsetAsync(block, 0, kBytes, stream));
    CHECK(!cudaFreeAsync(block, stream));
    REQUIRE(!cudaStreamDestroy(stream));
    REQUIRE(!cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  }
}

TEST_CASE_METHOD(Wrapped, "The program's own allocators are told as well") {
  CuMemoryAllocator own({.backend = Backend::kCuda,
                         .limit = 2 << 20,
                         .long_lived_streams = true});
  for (int i = 0; i < 3; ++i) {
    void* block = own.Malloc(2 << 20, stream);
    REQUIRE(!cudaMemsetAsync(block, 0, kBytes, stream));
    own.Free(block, stream);
    REQUIRE(!cudaStreamDestroy(stream));
    REQUIRE(!cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  }
  CHECK(!cudaDeviceReset());
  CHECK(own.GetStats().held_bytes == 0);
  CHECK(!cudaMemset(own.Malloc(kBytes), 0, kBytes));
}

std::size_t FreeBytes() {
  std::size_t free = 0;
  REQUIRE(!cudaMemGetInfo(&free, nullptr));
  return free;
}

TEST_CASE_METHOD(Wrapped, "cudaMemGetInfo counts the cache as free") {
  const std::size_t before = FreeBytes();
  void* block = nullptr;
  REQUIRE(!cudaMalloc(&block, 256 << 20));
  CHECK(FreeBytes() <= before - (256 << 20));
  CHECK(!cudaFree(block));
  const std::size_t held = GetStats().held_bytes;
  REQUIRE(held >= 256 << 20);
  CHECK(FreeBytes() == before);
  CHECK(GetStats().held_bytes == held);
}

TEST_CASE_METHOD(Wrapped, "cudaMemGetInfo knows a limit that is a share") {
  DefaultAllocator().SetOptions(
      {.backend = Backend::kCuda, .limit_share = 0.5});
  CHECK(FreeBytes() == sim.options().capacity / 2);
}

TEST_CASE_METHOD(Wrapped, "What cudaMemGetInfo calls free can be allocated") {
  constexpr std::size_t kLimit = 256 << 20;
  DefaultAllocator().SetOptions({.backend = Backend::kCuda,
                                 .limit = kLimit,
                                 .initial_reservation = kLimit});
  std::vector<void*> blocks(8);
  // The reservation's first bytes are given to no one.
  for (void*& block : blocks) REQUIRE(!cudaMalloc(&block, kLimit / 8 - 512));
  std::ranges::sort(blocks);
  // Three blocks' worth is unused, but only two are neighbours.
  for (const int i : {1, 4, 5}) CHECK(!cudaFree(std::exchange(blocks[i], {})));
  std::size_t free = 0;
  std::size_t total = 0;
  REQUIRE(!cudaMemGetInfo(&free, &total));
  CHECK(total == kLimit);
  CHECK(free <= kLimit / 4);
  CHECK(free >= kLimit / 4 - (2 << 20));
  CHECK(!cudaMalloc(&blocks[1], free));
  for (void* block : blocks) CHECK(!cudaFree(block));
}

TEST_CASE_METHOD(Wrapped, "cudaMallocAsync gets the memory in the cache") {
  const std::size_t most = FreeBytes() / 4 * 3;
  void* block = nullptr;
  REQUIRE(!cudaMalloc(&block, most));
  CHECK(!cudaFree(block));
  REQUIRE(!cudaMallocAsync(&block, most, stream));
  CHECK(!cudaGetLastError());
  CHECK_FALSE(cucacheOwns(block));
  void* second = nullptr;
  CHECK(cudaMallocAsync(&second, most, stream) == cudaErrorMemoryAllocation);
  CHECK(!cudaFree(block));
}

TEST_CASE_METHOD(Wrapped,
                 "A launch that runs out gets the memory in the cache") {
  void* block = nullptr;
  REQUIRE(!cudaMalloc(&block, 64 << 20));
  CHECK(!cudaFree(block));
  const auto launch = [&] {
    sim.FailCall(Simulator::Call::kLaunch, Status::kOutOfMemory);
    return cudaLaunchKernel(nullptr, 1, 1, nullptr, 0, stream);
  };
  CHECK(launch() == cudaSuccess);
  CHECK(GetStats().held_bytes == 0);
  CHECK(launch() == cudaErrorMemoryAllocation);
}

template <typename... Arguments>
int CallDriver(const char* name, Arguments... arguments) {
  void* function = nullptr;
  REQUIRE(
      !cudaGetDriverEntryPointByVersion(name, &function, 12000, 0, nullptr));
  return reinterpret_cast<CUresult (*)(Arguments...)>(function)(arguments...);
}

TEST_CASE_METHOD(Wrapped, "A cached cudaMalloc gives the thread a context") {
  SetFreeMode(GENERATE(FreeMode::kWait, FreeMode::kDeferred, FreeMode::kAsync));
  void* block = nullptr;
  CUcontext context = nullptr;
  REQUIRE(!cudaMalloc(&block, kBytes));
  CHECK(!cudaFree(block));
  REQUIRE(!CallDriver("cuCtxSetCurrent", context));
  REQUIRE(!CallDriver("cuCtxGetCurrent", &context));
  REQUIRE(context == nullptr);
  REQUIRE(!cudaMalloc(&block, kBytes));
  REQUIRE(!CallDriver("cuCtxGetCurrent", &context));
  CHECK(context != nullptr);
  CHECK(!cudaFree(block));
}

TEST_CASE_METHOD(Wrapped, "CUDA serves a context of the program's own") {
  void* block = nullptr;
  REQUIRE(!cudaMalloc(&block, kBytes));
  CHECK(!cudaFree(block));
  sim.SetForeignContext(true);
  CHECK(!cudaMalloc(&block, kBytes));
  CHECK_FALSE(cucacheOwns(block));
  CHECK(!cudaFree(block));
  sim.SetForeignContext(false);
}

}  // namespace
}  // namespace cucache
