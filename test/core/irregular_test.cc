// `mapped` under a program that never repeats itself, and runs for long.
#include <malloc.h>

#include <cmath>
#include <set>

#include "test/core/rig.h"

namespace cucache::test {
namespace {

// A device that counts its mappings and its reserved addresses.
struct CountingDevice : Simulator {
  using Simulator::Simulator;

  Status Map(int device, void* at, std::size_t bytes,
             PhysicalHandle handle) override {
    mappings.insert(AddressOf(at));
    return Simulator::Map(device, at, bytes, handle);
  }
  Status Unmap(int device, void* at, std::size_t bytes) override {
    mappings.erase(mappings.lower_bound(AddressOf(at)),
                   mappings.lower_bound(AddressOf(at) + bytes));
    return Simulator::Unmap(device, at, bytes);
  }
  Status ReserveAddresses(int device, std::size_t bytes, void** at) override {
    addresses += bytes;
    return Simulator::ReserveAddresses(device, bytes, at);
  }
  Status FreeAddresses(int device, void* at, std::size_t bytes) override {
    addresses -= bytes;
    return Simulator::FreeAddresses(device, at, bytes);
  }

  std::set<std::uintptr_t> mappings;
  std::size_t addresses = 0;
};

// Blocks of 4 KiB to `largest`, of which random ones go to stay within `most`.
class RandomLives {
 public:
  RandomLives(std::size_t most, std::size_t largest)
      : most_(most), range_(Ratio(largest, 4 * KiB)) {}

  void Step(CuMemoryAllocator& allocator, StreamRef stream) {
    const auto size = static_cast<std::size_t>(
        4 * KiB * std::pow(range_, Ratio(random_.Below(GiB), GiB)));
    while (bytes_ + size > most_) {
      const auto [block, bytes] = random_.Draw(live_);
      allocator.Free(block, stream);
      bytes_ -= bytes;
    }
    live_.emplace_back(allocator.Malloc(size, stream), size);
    bytes_ += size;
  }

 private:
  const std::size_t most_;
  const double range_;
  Random random_{1};
  std::vector<std::pair<void*, std::size_t>> live_;
  std::size_t bytes_ = 0;
};

std::size_t HostBytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

// Checks that `blocks` leave no more behind than their first `warm` did.
void Soak(CuAllocatorOptions options, std::size_t live, std::size_t warm,
          std::size_t blocks, double slack) {
  const std::string way =
      GENERATE("legacy", "stream", "raw", "deferred", "kept");
  options.keep_to_stream = way == "kept";
  options.prefer = way == "kept" ? Prefer::kOverlap : Prefer::kMemory;
  Rig<CountingDevice> rig(options, {.checked = false, .junk_bytes = 0});
  const Stream stream(*rig);
  const StreamRef named = way == "stream"     ? StreamRef(stream)
                          : way == "raw"      ? stream.handle()
                          : way == "deferred" ? StreamRef::Deferred()
                                              : LegacyStream();
  RandomLives load(live, 512 * MiB);
  const auto measure = [&] {
    return std::array{rig.sim->mappings.size(), rig.sim->addresses,
                      HostBytes()};
  };
  for (std::size_t i = 0; i < warm; ++i) load.Step(*rig, named);
  const auto before = measure();
  for (std::size_t i = warm; i < blocks; ++i) load.Step(*rig, named);
  const auto after = measure();
  CAPTURE(way, before, after);
  // There, as many views again are retired before the device is waited for.
  if (options.keep_to_stream) slack = 2;
  for (std::size_t i = 0; i < before.size(); ++i) {
    CHECK(static_cast<double>(after[i]) <=
          slack * static_cast<double>(before[i]));
  }
}

TEST_CASE("views do not pile up on a device that is too full to buy") {
  CuAllocatorOptions options = On(Source::kMapped);
  options.limit = 9 * GiB;
  Soak(options, 8 * GiB, 2000, 8000, 2);
}

TEST_CASE("ten million blocks leave what one million did", "[.soak]") {
  Soak(On(Source::kMapped), 48 * GiB, 1'000'000, 10'000'000, 1.1);
}

TEST_CASE("an irregular load stops making views, but keeps to the limit") {
  CuAllocatorOptions options = On(Source::kMapped);
  options.limit = GENERATE(0, 9) * GiB;
  Rig rig(options, {.checked = false, .junk_bytes = 0});
  RandomLives load(8 * GiB, 128 * MiB);
  for (int i = 0; i < 15000; ++i) load.Step(*rig, LegacyStream());
  rig.sim->ResetCounts();
  for (int i = 0; i < 5000; ++i) load.Step(*rig, LegacyStream());
  CHECK(rig.stats().peak_held_bytes <= (options.limit ? 9 : 16) * GiB);
  if (options.limit == 0) CHECK(rig.sim->DriverCalls() < 50);
}

TEST_CASE("a view forgets the graphs that have been released") {
  Rig rig(On(Source::kMapped), {.checked = false, .junk_bytes = 0});
  const std::vector<void*> blocks = rig.Take(32, 256 * MiB);
  for (std::size_t i = 0; i < blocks.size(); i += 2) rig->Free(blocks[i]);
  std::size_t before = 0;
  for (int i = 0; i < 1200; ++i) {
    if (i == 200) before = HostBytes();
    const GraphScope scope(*rig);
    void* block = rig->Malloc(GiB);
    REQUIRE(rig->FindBlock(block).value().stitched);
    rig->Free(block);
  }
  CHECK(HostBytes() < before + 20 * KiB);
}

TEST_CASE("a pool that has fallen back holds what segments does") {
  const auto held = [](Source source) {
    Rig rig(On(source), {.junk_bytes = 0, .max_reservation = 0});
    void* block = nullptr;
    for (std::size_t size = 64 * MiB; size <= GiB; size += 16 * MiB) {
      rig->Free(std::exchange(block, rig->Malloc(size)));
    }
    CHECK(rig.stats().source == Source::kSegments);
    return rig.stats().peak_held_bytes;
  };
  CHECK(held(Source::kMapped) == held(Source::kSegments));
}

TEST_CASE("a step whose undoing fails too does not wedge the pool") {
  Rig rig(On(Source::kMapped));
  rig->Malloc(64 * MiB);
  rig.sim->FailCall(Simulator::Call::kGrantAccess, Status::kOutOfMemory);
  rig.sim->FailCall(Simulator::Call::kUnmap, Status::kUnknown, 1, 2);
  rig.Churn(400 * MiB);
  CHECK(rig.sim->InjectedFailures() == 3);
  rig->Trim();
  CHECK(rig.sim->HeldBytes() == 64 * MiB);
}

}  // namespace
}  // namespace cucache::test
