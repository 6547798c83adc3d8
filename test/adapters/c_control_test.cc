// The C interface's controls and queries.
#include <cstring>
#include <thread>

#include "cucache/cub.h"
#include "cucache/unique_block.h"
#include "test/adapters/common.h"

namespace cucache {
namespace {

constexpr int kRefused = static_cast<int>(Status::kInvalidValue);

std::string TagOfNextBlock() {
  void* block = Malloc(kBytes);
  std::string tag = Find(block).tag;
  Free(block);
  return tag;
}

cucacheFullStats FullStats() {
  cucacheFullStats stats{};
  REQUIRE(cucacheGetFullStats(&stats, sizeof(stats), -1, cucacheMemoryDevice) ==
          0);
  return stats;
}

TEST_CASE("The free mode can be set by name, and from C") {
  const Fresh pool;
  CHECK(GetFreeMode() == FreeMode::kDefault);
  CHECK(cucacheSetFreeMode(cucacheFreeModeDeferred) == 0);
  CHECK(GetFreeMode() == ParseFreeMode(" Deferred"));
  CHECK_THROWS_AS(SetFreeMode(FreeMode{4}), InvalidArgument);
  CHECK_THROWS_WITH(ParseFreeMode("later"), Says("wait, deferred, async"));
  CHECK(GetFreeMode() == FreeMode::kDeferred);
  cucacheSetFreeMode(cucacheFreeModeAsync);
  CHECK(GetFreeMode() == FreeMode::kAsync);
  CHECK(DropInOrder() == StreamRef::ThreadDefault());
}

TEST_CASE("Kaldi's free waits only if that mode is named") {
  const Fresh pool;
  const bool named = GENERATE(false, true);
  SetFreeMode(named ? FreeMode::kWait : GetFreeMode());
  std::size_t pitch = 0;
  for (void* block : {detail::DropInKaldiMalloc(kBytes),
                      detail::DropInKaldiMallocPitch(kBytes, 2, &pitch)}) {
    pool.Write(block, named ? pool.NewStream() : nullptr);
    detail::DropInKaldiFree(block);
    CHECK(pool.Busy() != named);
  }
}

TEST_CASE("C's tags nest, and belong to their thread") {
  const Fresh pool;
  char name[] = "outer";
  REQUIRE(cucachePushTag(name) == 0);
  std::strcpy(name, "inner");
  REQUIRE(cucachePushTag(name) == 0);
  CHECK(TagOfNextBlock() == "inner");
  int elsewhere = 0;
  std::thread([&] { elsewhere = cucachePopTag(); }).join();
  CHECK(elsewhere == kRefused);
  CHECK(cucachePopTag() == 0);
  CHECK(TagOfNextBlock() == "outer");
  CHECK(cucachePopTag() == 0);
  CHECK(TagOfNextBlock().empty());
  CHECK(cucachePushTag(nullptr) == kRefused);
  CHECK(cucachePopTag() == kRefused);
}

TEST_CASE("Statistics fill exactly the struct that the caller has") {
  const Fresh pool({.limit = 64 << 20});
  Free(Malloc(kBytes));
  CHECK(FullStats().limit == 64 << 20);
  CHECK(FullStats().basic.peak_in_use_bytes == kBytes);

  static_assert(sizeof(cucacheStats) == 14 * 8, "programs have this size");
  struct {
    cucacheFullStats known;
    std::uint64_t later;
  } room;
  std::memset(&room, 0xff, sizeof(room));
  REQUIRE(cucacheGetStats(&room.known.basic, 0, cucacheMemoryDevice) == 0);
  CHECK(room.known.basic.free_calls == 1);
  CHECK(room.known.limit == SIZE_MAX);
  const auto get = [&](std::size_t size) {
    return cucacheGetFullStats(&room.known, size, 0, cucacheMemoryDevice);
  };
  REQUIRE(get(offsetof(cucacheFullStats, peak_cached_bytes)) == 0);
  CHECK(room.known.limit == 64 << 20);
  CHECK(room.known.peak_cached_bytes == SIZE_MAX);
  REQUIRE(get(sizeof(room)) == 0);
  CHECK(room.later == 0);
  CHECK(get(sizeof(void*)) == kRefused);
}

TEST_CASE("C can change the limit, restart the peaks and count stalls") {
  const Fresh pool;
  constexpr std::size_t kLarge = 32 << 20;
  void* live = Malloc(kBytes);
  Free(Malloc(kLarge));
  REQUIRE(cucacheSetLimit(kLarge / 2, -1) == 0);
  void* block = nullptr;
  CHECK(cucacheMalloc(&block, kLarge) ==
        static_cast<int>(Status::kOutOfMemory));
  CHECK(cucacheSetLimit(0, 2) == kRefused);
  REQUIRE(cucacheSetLimit(0, 0) == 0);
  CHECK(FullStats().limit == 0);

  CHECK(FullStats().basic.peak_in_use_bytes == kLarge + kBytes);
  REQUIRE(cucacheResetPeakStats(-1) == 0);
  CHECK(FullStats().basic.peak_in_use_bytes == kBytes);
  Free(live);
  Trim();
  const cucacheFullStats stats = FullStats();
  CHECK(stats.releases == pool.sim->Calls(Simulator::Call::kRelease));
  CHECK(stats.stalls ==
        stats.releases + stats.basic.waits + stats.basic.fences);
}

TEST_CASE("A handle that C has forgotten may name another stream") {
  const Fresh pool({.limit = 2 << 20, .long_lived_streams = true});
  for (int i = 0; i < 3; ++i) {
    StreamHandle stream = pool.NewStream();
    void* block = nullptr;
    REQUIRE(cucacheMallocAsync(&block, 2 << 20, stream) == 0);
    pool.Write(block, stream);
    CHECK(cucacheFreeAsync(block, stream) == 0);
    CHECK(cucacheForgetStream(stream) == 0);
    REQUIRE(pool.sim->DestroyStream(0, stream) == Status::kSuccess);
  }
}

TEST_CASE("C's graphs share memory only through a pool") {
  const Fresh fresh;
  constexpr std::size_t kLarge = 32 << 20;
  const bool shared = GENERATE(false, true);
  cucacheGraphPool_t pool = nullptr;
  if (shared) REQUIRE(cucacheGraphPoolCreate(&pool) == 0);
  StreamHandle stream = fresh.NewStream();
  cucacheGraphScope_t scopes[2] = {};
  void* blocks[2] = {};
  for (const int i : {0, 1}) {
    Simulator::GraphHandle graph = 0;
    REQUIRE(cucacheGraphScopeOpen(&scopes[i], pool) == 0);
    REQUIRE(fresh.sim->BeginCapture(0, stream) == Status::kSuccess);
    CHECK(cucacheMallocAsync(&blocks[i], kLarge, stream) == 0);
    CHECK(cucacheFreeAsync(blocks[i], stream) == 0);
    CHECK(fresh.sim->EndCapture(0, stream, &graph) == Status::kSuccess);
    cucacheGraphScopeClose(scopes[i]);
  }
  CHECK((blocks[0] == blocks[1]) == shared);
  cucacheGraphPoolDestroy(pool);
  CHECK(FullStats().graph_bytes == (shared ? kLarge : 2 * kLarge));
  for (cucacheGraphScope_t scope : scopes) cucacheGraphScopeRelease(scope);
  CHECK(cucacheTrim(0, nullptr) == 0);
  CHECK(FullStats().basic.held_bytes == 0);

  CHECK(cucacheGraphPoolCreate(nullptr) == kRefused);
  CHECK(cucacheGraphScopeOpen(nullptr, nullptr) == kRefused);
  cucacheGraphScopeClose(nullptr);
  cucacheGraphScopeRelease(nullptr);
}

TEST_CASE("Every drop-in's deferred free returns at once, and is safe") {
  const Fresh pool({.limit = 2 << 20});
  SetFreeMode(FreeMode::kDeferred);
  constexpr std::size_t kAll = 2 << 20;
  // With room for one block, each owner gets what the last is still writing.
  const auto use = [&](void* block) {
    pool.Write(block, pool.NewStream());
    return block;
  };
  void* block = nullptr;
  std::size_t pitch = 0;
  REQUIRE(cucacheMalloc(&block, kAll) == 0);
  CHECK(cucacheFree(use(block)) == 0);
  CHECK(pool.Busy());
  REQUIRE(cucacheMallocPitch(&block, &pitch, kAll / 2, 2) == 0);
  CHECK(cucacheFree(use(block)) == 0);
  CHECK(pool.Busy());
  use(UniqueBlock<char>(kAll).data());
  CHECK(pool.Busy());
  detail::DropInKaldiFree(use(detail::DropInKaldiMalloc(kAll)));
  CHECK(pool.Busy());
  CachingDeviceAllocator cub(2, 1, 11);
  REQUIRE(cub.DeviceAllocate(&block, kAll) == 0);
  CHECK(cub.DeviceFree(use(block)) == 0);
  CHECK(pool.Busy());

  const std::uint64_t waits = GetStats().waits;
  REQUIRE(cucacheDeviceSynchronize() == 0);
  CHECK(cucacheMalloc(&block, kAll) == 0);
  CHECK(GetStats().waits == waits);
  CHECK(cucacheFree(use(block)) == 0);
  pool.sim->FailCall(Simulator::Call::kSynchronizeDevice, Status::kUnknown);
  CHECK(cucacheDeviceSynchronize() == static_cast<int>(Status::kUnknown));
  CHECK(cucacheMalloc(&block, kAll) == 0);
  CHECK(cucacheFree(use(block)) == 0);
}

}  // namespace
}  // namespace cucache
