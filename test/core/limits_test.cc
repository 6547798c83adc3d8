// Limits and peaks that change while a program runs, and its stalls.
#include <nlohmann/json.hpp>

#include "test/core/rig.h"

namespace cucache::test {
namespace {

TEST_CASE("Trim forgets the peak that drives growth, but not those reported") {
  const Source source = EachSource();
  // Sizes that keep rising leave behind as much as the factor allows.
  const auto climb = [](Rig<>& rig) {
    rig.sim->ResetCounts();
    for (std::size_t size = 64; size <= 256; size += 32) rig.Churn(size * MiB);
    return rig.sim->PeakHeldBytes();
  };
  Rig fresh(On(source));
  Rig rig(On(source));
  rig.Churn(40 * GiB);
  const CuAllocatorStats spike = rig.stats();
  rig->Trim();
  CHECK(climb(rig) == climb(fresh));
  CHECK(rig.stats().peak_in_use_bytes == 40 * GiB);
  CHECK(rig.stats().peak_held_bytes == spike.peak_held_bytes);

  rig->Malloc(MiB);
  rig->ResetPeakStats();
  const CuAllocatorStats reset = rig.stats();
  CHECK(reset.peak_in_use_bytes == MiB);
  CHECK(reset.peak_held_bytes == reset.held_bytes);
  CHECK(reset.peak_cached_bytes == reset.cached_bytes);
  rig.Churn(8 * MiB);
  CHECK(rig.stats().peak_in_use_bytes == 9 * MiB);
}

TEST_CASE("ResetPeakStats restarts every pool of one device") {
  Rig rig(On(Source::kSegments), {.devices = 2});
  for (const int device : {0, 1}) {
    for (const MemoryKind kind : {MemoryKind::kDevice, MemoryKind::kPinned}) {
      rig->Free(rig->Allocate({MiB, 1, 0, kind, device, {}}));
    }
  }
  rig->ResetPeakStats(1);
  REQUIRE(rig->GetAllStats().size() == 4);
  for (const CuAllocatorStats& pool : rig->GetAllStats()) {
    CHECK(pool.peak_in_use_bytes == (pool.device == 1 ? 0 : MiB));
  }
}

TEST_CASE("SetLimit gives back what is unused, and spares what is live") {
  Rig rig(On(EachSource()));
  CAPTURE(Name(rig->options().source));
  const std::vector<void*> live = rig.Take(4, 128 * MiB);
  rig.Churn(512 * MiB);
  rig->SetLimit(768 * MiB);
  CHECK(rig.stats().limit == 768 * MiB);
  CHECK(rig.sim->HeldBytes() <= 768 * MiB);

  rig->SetLimit(320 * MiB);
  for (void* block : live) rig.Write(block, 128 * MiB);
  CHECK_FALSE(rig->CanAllocate(256));
  CHECK_THROWS_WITH(rig->Malloc(256), Says("limit of 320.00 MiB"));
  // Not even the block that has just been freed may be had again.
  rig->Free(live[3]);
  CHECK_FALSE(rig->CanAllocate(128 * MiB));
  CHECK_THROWS_AS(rig->Malloc(128 * MiB), OutOfMemory);

  rig.Free({live[2], live[1]});
  CHECK(rig->CanAllocate(128 * MiB));
  rig.TakeAndWrite(128 * MiB);
  CHECK(rig.sim->HeldBytes() <= 320 * MiB);

  rig->SetLimit(0);
  CHECK(rig.stats().limit == 0);
  CHECK_NOTHROW(rig->Malloc(GiB));
}

TEST_CASE("a limit may be a share of the device") {
  CuAllocatorOptions options = On(EachSource());
  options.Set("limit", "8GiB");
  options.Set("limit", "50%");
  CHECK(options.limit == 0);
  std::size_t limit = 512 * MiB;
  SECTION("alone") {}
  SECTION("under a size") { options.limit = 600 * MiB; }
  SECTION("over a size") { limit = options.limit = 400 * MiB; }
  SECTION("until a size replaces it") {
    options.Set("limit", "600MiB");
    limit = 600 * MiB;
  }
  Rig rig(options, DeviceOf(GiB));
  rig->Malloc(limit);
  CHECK(rig.stats().limit == limit);
  CHECK_THROWS_AS(rig->Malloc(1), OutOfMemory);
  CHECK_NOTHROW(rig->Allocate({GiB, 1, 0, MemoryKind::kPinned, -1, {}}));
}

TEST_CASE("another allocator gives back its idle memory, and no more") {
  Rig rig(On(EachSource()));
  CuMemoryAllocator second(rig->options());
  void* live = rig->Malloc(4 * GiB);
  rig.Churn(70 * GiB);
  CHECK(second.CanAllocate(30 * GiB));
  CHECK_NOTHROW(second.Malloc(30 * GiB));
  CHECK_FALSE(second.CanAllocate(48 * GiB));
  CHECK_THROWS_AS(second.Malloc(48 * GiB), OutOfMemory);
  rig.Write(live, 4 * GiB);
}

TEST_CASE("stalls are the fences, waits and releases that the device saw") {
  CuAllocatorOptions options = On(GENERATE(Source::kSegments, Source::kDirect));
  options.limit = 64 * MiB;
  Rig rig(options);
  const std::vector<Stream> streams = rig.NewStreams(2);
  for (const Stream& stream : streams) rig.Churn(64 * MiB, stream);
  rig->Trim();

  const CuAllocatorStats stats = rig.stats();
  const CallCosts seen = rig.sim->Costs();
  CHECK(stats.fences == 1);
  CHECK(stats.waits == 1);
  CHECK(stats.releases == 1);
  CHECK(stats.stalls == 3);
  CHECK(seen.stalls() == 3);
  CHECK_THAT(rig.Report(), Says("1 fence between streams, 1 wait for the "
                                "device, 1 release of memory"));
  const auto pool =
      nlohmann::json::parse(rig.Report(ReportFormat::kJson)).at("pools").at(0);
  CHECK(pool.at("releases").get<int>() == 1);
  CHECK(pool.at("stalls").get<int>() == 3);
}

}  // namespace
}  // namespace cucache::test
