// Blocks that `mapped` stitches together from scattered free memory.
#include <algorithm>
#include <cstring>

#include "test/core/rig.h"

namespace cucache::test {
namespace {

using Call = Simulator::Call;

constexpr std::size_t kHole = 8 * MiB;

// A limit with room for that many holes, and as many live blocks.
CuAllocatorOptions ForHoles(std::size_t holes) {
  CuAllocatorOptions options = On(Source::kMapped);
  options.limit = 2 * holes * kHole;
  return options;
}

// Fills the limit, and frees every other block. Returns the rest.
std::vector<void*> LeaveHoles(Rig<>& rig, StreamRef stream = {},
                              std::size_t hole = kHole) {
  const std::size_t guard = rig->options().guard_bytes;
  std::vector<void*> all(rig->options().limit / hole);
  for (void*& block : all) block = rig->Malloc(hole - guard, stream);
  std::vector<void*> live;
  for (std::size_t i = 0; i < all.size(); i += 2) {
    rig->Free(all[i], stream);
    live.push_back(all[i + 1]);
  }
  return live;
}

char* Stitched(Rig<>& rig, std::size_t bytes, StreamRef stream = {}) {
  void* block = rig->Malloc(bytes, stream);
  REQUIRE(rig->FindBlock(block).value().stitched);
  return static_cast<char*>(block);
}

TEST_CASE("the holes of a nearly full device serve one large request") {
  CuAllocatorOptions options = On(Source::kMapped);
  options.stitch = GENERATE(true, false);
  const bool trim = GENERATE(true, false);
  CAPTURE(options.stitch, trim);
  Rig rig(options, {.junk_bytes = 0});
  const std::vector<void*> blocks = rig.Take(1200, 64 * MiB);
  for (std::size_t i = 0; i < blocks.size(); i += 2) rig->Free(blocks[i]);
  if (trim) rig->Trim();
  CHECK(rig->CanAllocate(16 * GiB));
  const void* block = rig.TakeAndWrite(16 * GiB);
  if (!trim) CHECK(rig->FindBlock(block).value().stitched == options.stitch);
}

TEST_CASE("a view takes no new memory and no wait, and serves again") {
  Rig rig(ForHoles(4));
  const std::vector<void*> live = LeaveHoles(rig);
  for (void* block : live) std::memset(block, 'n', kHole);
  rig.sim->ResetCounts();
  char* block = Stitched(rig, 4 * kHole);
  std::memset(block, 's', 4 * kHole);
  for (void* each : live) {
    const char* neighbour = static_cast<char*>(each);
    CHECK((neighbour[0] == 'n' && neighbour[kHole - 1] == 'n'));
  }
  CHECK(rig.sim->Calls(Call::kCreatePhysical) == 0);
  CHECK(rig.sim->Calls(Call::kUnmap) == 0);
  CHECK(rig.stats().stalls == 0);
  CHECK(rig.stats().in_use_bytes == rig.stats().held_bytes);
  CHECK_FALSE(rig->CanAllocate(256));
  CHECK_THROWS_AS(rig->Malloc(256), OutOfMemory);

  rig->Free(block);
  rig.sim->ResetCounts();
  rig.Free(rig.Take(4, kHole));
  Stitched(rig, 3 * kHole);
  CHECK(rig.sim->DriverCalls() == 0);
}

TEST_CASE("another stream follows the work on a view, at any address") {
  Rig rig(ForHoles(4));
  const std::vector<Stream> streams = rig.NewStreams(2);
  LeaveHoles(rig, streams[0]);
  rig->Free(
      rig.Write(Stitched(rig, 4 * kHole, streams[0]), 4 * kHole, streams[0]),
      streams[0]);
  rig.TakeAndWrite(kHole * GENERATE(1, 4), streams[1]);
  CHECK(rig.stats().stalls > 0);
}

TEST_CASE("a stitched block is found, listed and freed like any other") {
  Rig rig(ForHoles(4));
  LeaveHoles(rig);
  const TagScope tag("joined");
  char* block = Stitched(rig, 3 * kHole);
  const BlockInfo info = rig->FindBlock(block).value();
  CHECK(info.bytes == 3 * kHole);
  CHECK(info.tag == "joined");
  CHECK(rig->Owns(block));
  CHECK(rig->Owns(block + 3 * kHole - 1));
  CHECK_FALSE(rig->FindBlock(block + kHole).has_value());
  CHECK(rig->LiveBlocks().size() == 5);
  std::size_t listed = 0;
  for (const BlockInfo& each : rig->Blocks()) listed += each.span_bytes;
  CHECK(listed == rig.stats().held_bytes);

  const auto refusal = [&](void* pointer) {
    return Thrown<BadPointer>([&] { rig->Free(pointer); });
  };
  CHECK_THAT(refusal(block + kHole), Says("interior pointer, 8388608 bytes"));
  rig->Free(block);
  CHECK_THAT(refusal(block), Says("double free"));
  CHECK_FALSE(rig->FindBlock(block).has_value());
  rig->Trim();
  CHECK_FALSE(rig->Owns(block));
  CHECK_THAT(refusal(block), Says("double free"));
}

TEST_CASE("the arena's address of a stitched block's memory cannot be freed") {
  Rig rig(ForHoles(4));
  char* stale = static_cast<char*>(LeaveHoles(rig).at(1)) - kHole;
  Stitched(rig, 4 * kHole);
  CHECK_THROWS_AS(rig->Free(stale), BadPointer);
  CHECK_FALSE(rig->FindBlock(stale).has_value());
}

TEST_CASE("Trim and SetLimit give back the memory behind a view") {
  Rig rig(ForHoles(4));
  const std::vector<void*> live = LeaveHoles(rig);
  rig->Free(rig.Write(Stitched(rig, 4 * kHole), 4 * kHole));
  std::size_t kept = 4 * kHole;
  char* block = nullptr;
  if (GENERATE(false, true)) {
    // It keeps the view mapped, but not the rest of the view's memory.
    block = Stitched(rig, 2 * kHole);
    kept += 2 * kHole;
    block[0] = block[2 * kHole - 1] = 'k';
  }
  SECTION("Trim") { rig->Trim(); }
  SECTION("SetLimit") { rig->SetLimit(kept); }
  CHECK(rig.sim->HeldBytes() == kept);
  CHECK(rig.stats().held_bytes == kept);
  if (block != nullptr) {
    CHECK((block[0] == 'k' && block[2 * kHole - 1] == 'k'));
    rig->Free(rig.Write(block, 2 * kHole));
  }

  rig->SetLimit(8 * kHole);
  rig.Churn(4 * kHole);
  rig.Free(live);
  rig->Trim();
  CHECK(rig.sim->HeldBytes() == 0);
}

TEST_CASE("a graph keeps its view until it is released") {
  Rig rig(ForHoles(4));
  const Stream stream(*rig);
  const std::vector<void*> live = LeaveHoles(rig, stream);
  stream.Synchronize();
  GraphScope scope(*rig);
  const Simulator::GraphHandle graph = rig.Capture(stream, [&] {
    void* block = Stitched(rig, 2 * kHole, stream);
    rig->Free(rig.Write(block, 2 * kHole, stream), stream);
  });
  scope.Close();
  rig.Free(live);
  rig->Trim();
  CHECK(rig.sim->HeldBytes() == 2 * kHole);
  rig.Churn(6 * kHole);
  CHECK(rig.sim->LaunchGraph(0, stream.handle(), graph) == Status::kSuccess);
  scope.Release();
  rig.Churn(8 * kHole);
  rig->Trim();
  CHECK(rig.sim->HeldBytes() == 0);
}

TEST_CASE("an overrun of a stitched block is caught") {
  CuAllocatorOptions options = ForHoles(4);
  options.guard_bytes = 256;
  Rig rig(options);
  LeaveHoles(rig);
  // The guard lies in another hole than the block's last byte.
  rig->Free(Stitched(rig, 2 * kHole));
  char* block = Stitched(rig, 2 * kHole);
  block[2 * kHole] = 0;
  CHECK_THROWS_AS(rig->Free(block), GuardViolation);
}

TEST_CASE("a hundred views may be live, and old ones do not pile up") {
  constexpr std::size_t kViews = 100;
  constexpr std::size_t kPage = 2 * MiB;
  CuAllocatorOptions options = On(Source::kMapped);
  options.limit = 4 * kViews * kPage;
  Rig rig(options, {.junk_bytes = 0});
  LeaveHoles(rig, {}, kPage);
  std::vector<void*> blocks(kViews);
  for (void*& block : blocks) {
    block = rig.Write(Stitched(rig, 2 * kPage), 2 * kPage);
  }
  rig.Free(blocks);
  rig.sim->FinishWork();
  const auto mapped = [&]() -> std::size_t {
    return std::count_if(blocks.begin(), blocks.end(),
                         [&](void* block) { return rig->Owns(block); });
  };
  REQUIRE(mapped() == kViews);

  // No old view is large enough for these.
  for (std::size_t holes = 3; holes < 6; ++holes) {
    rig->Free(Stitched(rig, holes * kPage));
  }
  CHECK(mapped() < kViews);
  CHECK(rig.sim->Calls(Call::kUnmap) > 0);
}

TEST_CASE("with no addresses for a view, one segment serves the request") {
  Rig rig(On(Source::kMapped),
          {.capacity = 8 * GiB, .max_reservation = 256 * MiB});
  const std::vector<void*> blocks = rig.Take(16, 64 * MiB);
  for (std::size_t i = 0; i < blocks.size(); i += 2) rig->Free(blocks[i]);
  const std::size_t held = rig.sim->HeldBytes();
  rig.sim->FailCall(Call::kReserveAddresses, Status::kOutOfMemory, 1, SIZE_MAX);
  rig.TakeAndWrite(640 * MiB);
  CHECK(rig.sim->Calls(Call::kAllocate) <= 2);
  CHECK(rig.sim->PeakHeldBytes() <= held + GiB);
  CHECK(rig.stats().memory_factor == 1.25);
}

TEST_CASE("whichever call fails in a view's life, nothing is lost") {
  const Status status = GENERATE(Status::kOutOfMemory, Status::kUnknown);
  for (std::uint64_t k = 1;; ++k) {
    CAPTURE(status, k);
    Rig rig(ForHoles(3), {.junk_bytes = 0});
    const std::vector<void*> live = LeaveHoles(rig);
    rig.sim->ResetCounts();
    rig.sim->FailNthCall(k, status);
    try {
      rig.Churn(3 * kHole);
      // A live block in the view makes Trim unmap it chunk by chunk.
      void* block = rig.TakeAndWrite(2 * kHole);
      rig->Trim();
      rig->Free(rig.Write(block, 2 * kHole));
      rig->Trim();
    } catch (const Error&) {
      CHECK(rig.sim->InjectedFailures() == 1);
    }
    if (rig.sim->InjectedFailures() == 0) {
      CHECK(rig.sim->Calls(Call::kCreatePhysical) == 0);
      CHECK(rig.sim->Calls(Call::kMap) >= 3);
      CHECK(rig.sim->Calls(Call::kUnmap) >= 3);
      rig.sim->ClearFailures();
      return;
    }
    for (const BlockInfo& block : rig->LiveBlocks()) {
      rig->Free(rig.Write(block.pointer, block.bytes));
    }
    rig.Churn(6 * kHole);
    rig->Trim();
    CHECK(rig.sim->HeldBytes() == 0);
  }
}

}  // namespace
}  // namespace cucache::test
