// The C interface's controls and queries.
#include <cstring>
#include <thread>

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

TEST_CASE("The free mode can be set by name, from C and by the older switch") {
  const Fresh pool;
  CHECK(GetFreeMode() == FreeMode::kWait);
  CHECK(cucacheSetFreeMode(cucacheFreeModeDeferred) == 0);
  CHECK(GetFreeMode() == ParseFreeMode(" Deferred"));
  CHECK(cucacheSetFreeMode(static_cast<cucacheFreeMode>(3)) == kRefused);
  CHECK_THROWS_WITH(ParseFreeMode("later"), Says("wait, deferred, async"));
  CHECK(GetFreeMode() == FreeMode::kDeferred);
  cucacheSetAsyncFree(1);
  CHECK(GetFreeMode() == FreeMode::kAsync);
  CHECK(DropInOrder() == StreamRef());
}

TEST_CASE("Kaldi's free waits only if that mode is named") {
  const Fresh pool;
  const bool named = GENERATE(false, true);
  if (named) SetFreeMode(FreeMode::kWait);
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

}  // namespace
}  // namespace cucache
