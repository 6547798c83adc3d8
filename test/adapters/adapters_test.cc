// The ways in that need no CUDA header. clients/ has the others.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>

#include "cucache/cub.h"
#include "cucache/plugins.h"
#include "cucache/unique_block.h"
#include "test/adapters/common.h"

namespace cucache {
namespace {

constexpr int kInvalidValue = 1;
constexpr int kOutOfMemory = 2;
constexpr std::size_t kTooMuch = std::size_t{1} << 42;

std::string Message() { return cucacheGetLastErrorMessage(); }

TEST_CASE("cucacheFree waits for the block's device, unless told not to") {
  const Fresh pool;
  const bool async = GENERATE(false, true);
  if (async) cucacheSetFreeMode(cucacheFreeModeAsync);
  float* block = nullptr;
  REQUIRE(pool.sim->SetDevice(1) == Status::kSuccess);
  REQUIRE(cucacheMalloc(&block, kBytes) == 0);
  CHECK(Find(block).device == 1);
  pool.Write(block, async ? nullptr : pool.NewStream(1), 1);
  REQUIRE(pool.sim->SetDevice(0) == Status::kSuccess);
  CHECK(cucacheFree(block) == 0);
  CHECK(pool.Busy() == async);
}

TEST_CASE("cucacheMalloc does not hand out what a stream is still using") {
  const Fresh pool({.limit = 2 << 20});
  StreamHandle stream = pool.NewStream();
  void* first = nullptr;
  void* second = nullptr;
  REQUIRE(cucacheMallocAsync(&first, 2 << 20, stream) == 0);
  pool.Write(first, stream);
  REQUIRE(cucacheFreeAsync(first, stream) == 0);
  CHECK(pool.Busy());
  REQUIRE(cucacheMalloc(&second, 2 << 20) == 0);
  pool.Write(second, pool.NewStream());
  CHECK(cucacheFree(second) == 0);
}

TEST_CASE("A pitch is cudaMallocPitch's, for one row too") {
  const Fresh pool;
  SetFreeMode(GENERATE(FreeMode::kDefault, FreeMode::kAsync));
  const std::size_t rows = GENERATE(1, 3);
  char* blocks[2] = {};
  std::size_t pitches[2] = {};
  REQUIRE(cucacheMallocPitch(&blocks[0], &pitches[0], 600, rows) == 0);
  REQUIRE(cucacheMallocPitchAsync(&blocks[1], &pitches[1], 600, rows,
                                  pool.NewStream()) == 0);
  for (const int i : {0, 1}) {
    CHECK(pitches[i] == 1024);
    CHECK(reinterpret_cast<std::uintptr_t>(blocks[i]) % 512 == 0);
    CHECK(Find(blocks[i]).bytes == 1024 * rows);
    CHECK(cucacheFree(blocks[i]) == 0);
  }
  CHECK(cucacheMallocPitch(blocks, pitches, SIZE_MAX, rows) == kOutOfMemory);
  CHECK(cucacheMallocPitch(blocks, nullptr, 600, rows) == kInvalidValue);
  CHECK(cucacheMallocPitch(blocks, pitches, 0, rows) == 0);
  CHECK(blocks[0] == nullptr);
}

TEST_CASE("Failures become CUDA's codes, and leave the pool working") {
  const Fresh pool({.guard_bytes = 16});
  char* block = reinterpret_cast<char*>(1);
  CHECK(cucacheMalloc(&block, kTooMuch) == kOutOfMemory);
  CHECK(block == nullptr);
  CHECK_THAT(Message(), Says("out of memory"));
  CHECK(cucacheMalloc(&block, SIZE_MAX) == kOutOfMemory);
  CHECK(cucacheMalloc(static_cast<void**>(nullptr), 1) == kInvalidValue);
  pool.sim->FailCall(Simulator::Call::kAllocate, Status::kIllegalAddress);
  CHECK(cucacheMalloc(&block, kBytes) == 700);
  const std::uint64_t callback = DefaultAllocator().AddPressureCallback(
      [](const Pressure&) -> bool { throw 7; });
  pool.sim->SetExternalUse(0, pool.sim->options().capacity);
  CHECK(cucacheMalloc(&block, kBytes) == 999);
  pool.sim->SetExternalUse(0, 0);
  DefaultAllocator().RemovePressureCallback(callback);

  CHECK(cucacheFree(nullptr) == 0);
  CHECK(cucacheFree(&block) == kInvalidValue);
  REQUIRE(cucacheMalloc(&block, kBytes) == 0);
  CHECK(cucacheFree(block + 256) == kInvalidValue);
  CHECK_THAT(Message(), Says("interior"));
  CHECK(cucacheFreeHost(block) == kInvalidValue);
  block[kBytes] = 0;
  CHECK(cucacheFree(block) == 700);
  CHECK_THAT(Message(), Says("overrun"));
  CHECK(cucacheFree(block) == kInvalidValue);

  int elsewhere = -1;
  std::thread([&] { elsewhere = cucachePeekAtLastError(); }).join();
  CHECK(elsewhere == 0);
  CHECK(cucachePeekAtLastError() == kInvalidValue);
  CHECK(cucacheGetLastError() == kInvalidValue);
  CHECK(cucacheGetLastError() == 0);
}

TEST_CASE("Pinned and managed memory come from their own pools") {
  const Fresh pool;
  char* pinned = nullptr;
  char* managed = nullptr;
  CHECK(cucacheHostAlloc(&pinned, kBytes, 8) == kInvalidValue);
  CHECK(cucacheMallocManaged(&managed, kBytes, 2) == 801);
  CHECK(cucacheMallocManaged(&managed, kBytes, 0) == kInvalidValue);
  CHECK(cucacheMallocManaged(&managed, 0) == kInvalidValue);
  REQUIRE(cucacheMallocHost(&pinned, kBytes) == 0);
  REQUIRE(cucacheMallocManaged(&managed, kBytes) == 0);
  CHECK(Find(pinned).kind == MemoryKind::kPinned);
  CHECK(Find(managed).kind == MemoryKind::kManaged);
  pool.Write(pinned, pool.NewStream());
  CHECK(cucacheFreeHost(pinned) == 0);
  CHECK_FALSE(pool.Busy());
  CHECK(cucacheFree(managed) == 0);

  cucacheStats stats{};
  REQUIRE(cucacheGetStats(&stats, 0, cucacheMemoryPinned) == 0);
  CHECK(stats.peak_in_use_bytes == kBytes);
  CHECK(stats.free_calls == 1);
  CHECK(cucacheGetStats(&stats, 2, cucacheMemoryDevice) == kInvalidValue);
  CHECK(cucacheGetStats(nullptr, 0, cucacheMemoryDevice) == kInvalidValue);
}

TEST_CASE("C can trim, and write the report") {
  const Fresh pool;
  Free(Malloc(kBytes));
  const std::size_t held = GetStats().held_bytes;
  std::size_t released = 0;
  CHECK(cucacheTrim(0, &released) == 0);
  CHECK(released == held);

  std::array<char, 4096> text{};
  FILE* file = fmemopen(text.data(), text.size(), "w");
  CHECK(cucachePrintMemoryUsage(file, cucacheReportJson) == 0);
  std::fclose(file);
  CHECK_THAT(text.data(), Says("\"malloc_calls\""));
  file = fmemopen(text.data(), text.size(), "r");
  CHECK(cucachePrintMemoryUsage(file, cucacheReportText) != 0);
  std::fclose(file);
}

TEST_CASE("A UniqueBlock frees once, in the order that it was given") {
  const Fresh pool;
  StreamHandle stream = pool.NewStream();
  UniqueBlock<float> first(kBytes / 4, stream);
  float* const address = first.data();
  pool.Write(address, stream);
  UniqueBlock<float> second = std::move(first);
  second = UniqueBlock<float>(10);
  CHECK(pool.Busy());
  CHECK(Find(address).device == -1);
  CHECK(second.size_bytes() == 40);
  second.reset();
  CHECK_FALSE(pool.Busy());
  CHECK(second.empty());

  struct alignas(4096) Page {
    char bytes[4096];
  };
  Page* page = UniqueBlock<Page>(1, MemoryKind::kPinned).release();
  CHECK(reinterpret_cast<std::uintptr_t>(page) % 4096 == 0);
  CHECK(Find(page).kind == MemoryKind::kPinned);
  Free(page);
  CHECK_THROWS_AS(UniqueBlock<float>(SIZE_MAX / 4 + 2), SizeOverflow);
}

TEST_CASE("CUB's allocator frees on the stream of the allocation") {
  const Fresh pool({.limit = 2 << 20});
  CachingDeviceAllocator allocator;
  for (StreamHandle stream :
       {pool.NewStream(), pool.NewStream(), StreamHandle{}, pool.NewStream()}) {
    void* block = nullptr;
    REQUIRE(allocator.DeviceAllocate(&block, 2 << 20, stream) == 0);
    pool.Write(block, stream);
    CHECK(allocator.DeviceFree(block) == 0);
    CHECK(pool.Busy());
    CHECK(allocator.DeviceFree(block) == kInvalidValue);
  }
  CHECK(allocator.SetMaxCachedBytes(CachingDeviceAllocator::INVALID_SIZE) == 0);
  CHECK(GetStats().held_bytes > 0);
  CHECK(allocator.SetMaxCachedBytes(0) == 0);
  CHECK(GetStats().held_bytes == 0);
}

TEST_CASE("CUB's allocator waits where CUB would call cudaFree") {
  const Fresh pool;
  const bool async = GENERATE(false, true);
  if (async) SetFreeMode(FreeMode::kAsync);
  CachingDeviceAllocator allocator(2, 1, 11);
  StreamHandle stream = pool.NewStream(1);
  for (StreamHandle user : {stream, pool.NewStream(1)}) {
    void* block = nullptr;
    REQUIRE(allocator.DeviceAllocate(1, &block, kBytes, user) == 0);
    CHECK(Find(block).device == 1);
    pool.Write(block, user, 1);
    CHECK(allocator.DeviceFree(1, block) == 0);
    CHECK(pool.Busy() == async);
  }
}

TEST_CASE("CUB's allocator caches only what CUB would") {
  const Fresh pool;
  CachingDeviceAllocator allocator(2, 1, 20, /*max_cached_bytes=*/3 * kBytes);
  StreamHandle stream = pool.NewStream();
  const auto free_waits = [&](std::size_t bytes) {
    void* block = nullptr;
    REQUIRE(allocator.DeviceAllocate(&block, bytes, stream) == 0);
    pool.Write(block, stream);
    REQUIRE(allocator.DeviceFree(block) == 0);
    return !pool.Busy();
  };
  CHECK_FALSE(free_waits(2 * kBytes));
  CHECK(free_waits(2 * kBytes + 1));
  CHECK(allocator.SetMaxCachedBytes(0) == 0);
  CHECK(free_waits(kBytes));

  void* none = nullptr;
  CHECK(allocator.DeviceAllocate(&none, 0) == 0);
  CHECK(none != nullptr);
  CHECK(allocator.DeviceFree(none) == 0);
}

TEST_CASE("CUB's allocator never gives a stream another's busy block") {
  constexpr std::size_t kBlock = 2 << 20;
  const bool room = GENERATE(true, false);
  const Fresh pool({.limit = room ? 0 : kBlock});
  CachingDeviceAllocator allocator;
  StreamHandle named = pool.NewStream();
  void* block = nullptr;
  REQUIRE(allocator.DeviceAllocate(&block, kBlock, named) == 0);
  pool.Write(block, named);
  REQUIRE(allocator.DeviceFree(block) == 0);

  REQUIRE(allocator.DeviceAllocate(&block, kBlock) == 0);
  CHECK(pool.Busy() == room);
  pool.Write(block, pool.NewStream());
  pool.sim->FinishWork();
  CHECK(allocator.DeviceFree(block) == 0);
}

TEST_CASE("CUB's allocator remembers the streams of many blocks") {
  const Fresh pool;
  CachingDeviceAllocator allocator;
  std::vector<void*> blocks(600);
  const StreamHandle streams[] = {pool.NewStream(), pool.NewStream(), nullptr};
  for (int round = 0; round < 2; ++round) {
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      REQUIRE(allocator.DeviceAllocate(&blocks[i], kBytes, streams[i % 3]) ==
              0);
      pool.Write(blocks[i], streams[i % 3]);
    }
    // Each free on a raw stream identifies it.
    const std::uint64_t ids = pool.sim->Calls(Simulator::Call::kStreamId);
    for (void* block : blocks) REQUIRE(allocator.DeviceFree(block) == 0);
    CHECK(pool.sim->Calls(Simulator::Call::kStreamId) - ids == 400);
  }
  CHECK(allocator.DeviceFree(nullptr) == 0);
}

TEST_CASE("Threads can share CUB's allocator", "[threads]") {
  const Fresh pool;
  CachingDeviceAllocator allocator;
  std::atomic<int> failures = 0;
  const auto work = [&](StreamHandle stream) {
    for (int i = 0; i < 200; ++i) {
      void* block = nullptr;
      failures += allocator.DeviceAllocate(&block, kBytes, stream) != 0;
      pool.sim->Launch(0, stream, {Simulator::Writes(block, kBytes)});
      failures += allocator.DeviceFree(block) != 0;
    }
  };
  std::thread one(work, pool.NewStream());
  std::thread two(work, pool.NewStream());
  work(nullptr);
  one.join();
  two.join();
  CHECK(failures == 0);
}

// As a framework finds it: by name, and with the type that it assumes.
template <typename Function>
Function* Load(const char* name) {
  void* library = dlopen("libcucache.so.0", RTLD_NOW);
  REQUIRE(library != nullptr);
  void* address = dlsym(library, name);
  REQUIRE(address != nullptr);
  return reinterpret_cast<Function*>(address);
}

TEST_CASE("Hazard 35: PyTorch's hooks work on device 1") {
  const Fresh pool({.limit = 2 << 20, .keep_to_stream = true});
  const auto alloc =
      Load<void*(size_t, int, StreamHandle)>("cucacheTorchAlloc");
  const auto free =
      Load<void(void*, size_t, int, StreamHandle)>("cucacheTorchFree");
  const auto record =
      Load<void(void*, StreamHandle)>("cucacheTorchRecordStream");
  StreamHandle stream = GENERATE(true, false) ? pool.NewStream(1) : nullptr;
  for (int i = 0; i < 3; ++i) {
    void* block = alloc(2 << 20, 1, stream);
    CHECK(Find(block).device == 1);
    pool.Write(block, stream, 1);
    // Only the hook tells the next owner to wait for this side stream.
    StreamHandle side = pool.NewStream(1);
    EventHandle ready = nullptr;
    REQUIRE(pool.sim->CreateEvent(1, &ready) == Status::kSuccess);
    REQUIRE(pool.sim->RecordEvent(1, ready, stream) == Status::kSuccess);
    REQUIRE(pool.sim->WaitEvent(1, side, ready) == Status::kSuccess);
    pool.Write(block, side, 1);
    record(block, side);
    free(block, 2 << 20, 1, stream);
    CHECK(pool.Busy());
  }
  CHECK(alloc(0, 1, stream) == nullptr);
  free(nullptr, 0, 1, stream);
  CHECK_NOTHROW(record(&stream, stream));
  CHECK_THROWS_AS(alloc(kTooMuch, 1, stream), std::runtime_error);
  CHECK_THROWS_WITH(alloc(kTooMuch, 1, stream), Says("CUDA out of memory."));
  Load<void()>("cucacheTorchReset")();
  CHECK(pool.sim->HeldBytes(1) == 0);
  CHECK_FALSE(pool.sim->HasContext(0));
}

TEST_CASE("A plug-in's tensor that dies in a capture is left to the graph") {
  const Fresh pool({.keep_to_stream = true});
  cucacheTorchRecordStream(nullptr, nullptr);
  StreamHandle stream = pool.NewStream();
  void* input = cucacheTorchAlloc(kBytes, 0, stream);
  REQUIRE(pool.sim->BeginCapture(0, stream) == Status::kSuccess);
  cucacheTorchFree(input, kBytes, 0, stream);
  Simulator::GraphHandle graph = 0;
  REQUIRE(pool.sim->EndCapture(0, stream, &graph) == Status::kSuccess);
  void* later = cucacheTorchAlloc(kBytes, 0, stream);
  CHECK(later != input);
  cucacheTorchFree(later, kBytes, 0, stream);
  REQUIRE(pool.sim->DestroyGraph(graph) == Status::kSuccess);
}

TEST_CASE("CuPy's entry points work on device 1") {
  const Fresh pool({.keep_to_stream = true});
  StreamHandle stream = pool.NewStream(1);
  const auto malloc_async =
      Load<void*(size_t, int, StreamHandle)>("cucacheCupyMallocAsync");
  void* block = malloc_async(kBytes, 1, stream);
  pool.Write(block, stream, 1);
  Load<void(void*, StreamHandle)>("cucacheCupyFreeAsync")(block, stream);
  CHECK(pool.Busy());
  CHECK(malloc_async(kBytes, 2, stream) == nullptr);
  CHECK_THAT(Message(), Says("no device 2"));

  block =
      Load<void*(void*, size_t, int)>("cucacheCupyMalloc")(nullptr, kBytes, 1);
  CHECK(Find(block).device == 1);
  pool.Write(block, pool.NewStream(1), 1);
  Load<void(void*, void*, int)>("cucacheCupyFree")(nullptr, block, 1);
  CHECK_FALSE(pool.Busy());
}

}  // namespace
}  // namespace cucache
