// The whole allocator on one thread: when it turns to the driver, what it gives
// back, and what its debug modes do to a block.
#include <algorithm>
#include <cstring>
#include <map>

#include "test/core/rig.h"

namespace cucache::test {
namespace {

// Logs cudaMalloc and cudaFree.
class LoggingDevice : public Simulator {
 public:
  using Simulator::Simulator;

  Status Allocate(int device, MemoryKind kind, std::size_t bytes,
                  void** pointer) override {
    const Status status = Simulator::Allocate(device, kind, bytes, pointer);
    log += (status == Status::kSuccess ? "take " : "refuse ") +
           FormatBytes(bytes) + "; ";
    return status;
  }
  Status Release(int device, MemoryKind kind, void* pointer) override {
    log += "release; ";
    return Simulator::Release(device, kind, pointer);
  }

  std::string log;
};

// Leaves four live blocks of 16 MiB, side by side in 64 MiB. Another process
// then takes the rest of the device, which is of 1 GiB.
template <typename Device>
std::vector<void*> Quarters(Rig<Device>& rig) {
  rig.Free(rig.Take(1, 64 * MiB));
  std::vector<void*> blocks = rig.Take(4, 16 * MiB);
  rig.sim->SetExternalUse(0, GiB - 64 * MiB);
  return blocks;
}

TEST_CASE("a warm pair of any size makes no call to the driver") {
  CuAllocatorOptions options = On(EachSource());
  options.device = GENERATE(kFirstDevice, kCurrentDevice);
  const std::size_t rows = GENERATE(1, 8);
  Rig rig(options);
  for (std::size_t power = 256; power <= GiB; power *= 2) {
    for (const std::size_t bytes : {power, power + power / 3}) {
      CAPTURE(Name(options.source), rows, bytes);
      const auto pair = [&] {
        std::size_t pitch = 0;
        rig->Free(rows == 1 ? rig->Malloc(bytes)
                            : rig->MallocPitch(bytes / rows, rows, &pitch));
      };
      pair();
      const std::uint64_t calls = rig.sim->TotalCalls();
      const std::uint64_t hits = rig.stats().hits;
      for (int i = 0; i < 20; ++i) pair();
      CHECK(rig.sim->TotalCalls() == calls);
      CHECK(rig.stats().hits == hits + 20);
    }
  }
}

TEST_CASE("the cache gives its newest block, and is bounded only at a miss") {
  Rig rig(On(GENERATE(Source::kSegments, Source::kMapped)));
  const std::vector<void*> blocks = rig.Take(1024, 16 * KiB);
  rig.Free(blocks);
  CHECK(rig.stats().cached_bytes == 16 * MiB);
  CHECK(rig->Malloc(16 * KiB) == blocks.back());
  CHECK(rig.stats().evictions == 0);

  const std::uint64_t calls = rig.sim->TotalCalls();
  rig->Malloc(10000);
  CHECK(rig.stats().cached_bytes < 16 * MiB / 2);
  CHECK(rig.sim->TotalCalls() == calls);
}

TEST_CASE("a round of eviction frees at least delete_factor of the peak") {
  CuAllocatorOptions options = On(Source::kDirect);
  options.memory_factor = 1;
  options.delete_factor = GENERATE(0.0, 0.25);
  Rig rig(options);
  rig.Free(rig.Take(100, 64 * KiB));
  rig->Malloc(128 * KiB);
  const std::size_t evicted = options.delete_factor == 0 ? 2 : 25;
  CHECK(rig.stats().evictions == evicted);
  CHECK(rig.sim->Calls(Simulator::Call::kRelease) == evicted);
}

TEST_CASE("unused memory is released before growth passes memory_factor") {
  CuAllocatorOptions options = On(EachSource());
  options.memory_factor = GENERATE(1.25, 100.0);
  CAPTURE(Name(options.source), options.memory_factor);
  Rig rig(options);
  for (std::size_t bytes = 64 * MiB; bytes <= 256 * MiB; bytes += 32 * MiB) {
    rig.Free(rig.Take(1, bytes));
  }
  if (options.memory_factor == 1.25 || options.source == Source::kMapped) {
    CHECK(rig.sim->PeakHeldBytes() <= 320 * MiB);
  } else {
    CHECK(rig.sim->Calls(Simulator::Call::kRelease) == 0);
  }
}

TEST_CASE("the initial reservation") {
  CuAllocatorOptions options = On(GENERATE(Source::kSegments, Source::kMapped));
  options.initial_reservation = 64 * MiB;
  CAPTURE(Name(options.source));

  SECTION("is taken at the first call, serves every size and lasts to Trim") {
    Rig rig(options);
    CHECK(rig.sim->TotalCalls() == 0);
    rig.Free(rig.Take(1, 1000));
    CHECK(rig.sim->HeldBytes() == 64 * MiB);
    const std::uint64_t calls = rig.sim->DriverCalls();
    for (const std::size_t bytes : {KiB, MiB, 7 * MiB, 8 * MiB}) {
      rig.Free(rig.Take(8, bytes));
    }
    CHECK(rig.sim->DriverCalls() == calls);
    CHECK(rig->Trim() == 64 * MiB);
  }
  SECTION("gives way to a request that does not fit beside it") {
    Rig rig(options, DeviceOf(100 * MiB));
    CHECK(rig->Malloc(90 * MiB) != nullptr);
  }
  SECTION("is dropped, with a warning, if the device is too small") {
    Rig rig(options, DeviceOf(32 * MiB));
    CHECK(rig->Malloc(MiB) != nullptr);
    CHECK_THAT(rig.errors.text(),
               Says("reservation of 64.00 MiB does not fit"));
  }
}

TEST_CASE("Trim leaves its floor and the live blocks") {
  Rig rig(On(EachSource()));
  CAPTURE(Name(rig->options().source));
  char* kept = static_cast<char*>(rig->Malloc(32 * MiB));
  kept[32 * MiB - 1] = 'k';
  rig.Free(rig.Take(9, 32 * MiB));
  const std::size_t before = rig.sim->HeldBytes();
  CHECK(rig->Trim(before) == 0);

  const std::size_t returned = rig->Trim(150 * MiB);
  CHECK(returned == before - rig.sim->HeldBytes());
  CHECK(rig.sim->HeldBytes() >= 150 * MiB);
  CHECK(rig.sim->HeldBytes() < 182 * MiB);

  rig->Trim();
  CHECK(rig.sim->HeldBytes() == 32 * MiB);
  CHECK(kept[32 * MiB - 1] == 'k');
}

TEST_CASE("with cache_memory off each call reaches the driver, unrounded") {
  CuAllocatorOptions options = On(EachSource());
  options.cache_memory = false;
  Rig<LoggingDevice> rig(options);
  rig.Free(rig.Take(1, 1000));
  rig.Free(rig.Take(1, 1000));
  CHECK(rig.sim->log == "take 1000 B; release; take 1000 B; release; ");
  CHECK(rig.sim->HeldBytes() == 0);
  CHECK_THAT(rig.Report(), Says("caching is off"));
}

TEST_CASE("on a full device the allocator first merges its cache") {
  Rig<LoggingDevice> rig({}, DeviceOf(GiB));
  rig.Free(Quarters(rig));
  rig->Malloc(64 * MiB);
  CHECK(rig.sim->log == "take 64.00 MiB; ");
  CHECK(rig.stats().memory_factor == 1.25);
}

TEST_CASE("a far too large segment is cut only where there is room to spare") {
  CuAllocatorOptions options;
  const std::size_t room = GENERATE(256 * MiB, 4 * GiB);
  const bool as_limit = GENERATE(false, true);
  if (as_limit) options.limit = room;
  Rig<LoggingDevice> rig(options, DeviceOf(as_limit ? 80 * GiB : room));
  rig.Free(rig.Take(1, 200 * MiB));
  rig.Free(rig.Take(1, 190 * MiB));
  CHECK(rig.sim->log == "take 200.00 MiB; ");
  rig->Malloc(20 * MiB);
  CHECK(rig.sim->log == (room > GiB
                             ? "take 200.00 MiB; "
                             : "take 200.00 MiB; release; take 20.00 MiB; "));
  CHECK(rig->Malloc(200 * MiB) != nullptr);
  CHECK(rig.errors.text().empty());
}

TEST_CASE("the segment that is exchanged is the one that was refused") {
  CuAllocatorOptions options;
  options.memory_factor = 100;  // So that nothing else is released.
  Rig rig(options, DeviceOf(GiB));
  void* closer = rig->Malloc(400 * MiB);
  void* largest = rig->Malloc(560 * MiB);
  rig.Free({closer, largest});
  rig->Malloc(20 * MiB);
  CHECK(rig.stats().releases == 1);
  CHECK(rig->Malloc(560 * MiB) == largest);
  CHECK(rig.sim->Calls(Simulator::Call::kAllocate) == 3);
}

TEST_CASE("a far too large segment is cut if it cannot be exchanged") {
  Rig<LoggingDevice> rig({}, DeviceOf(256 * MiB));
  void* whole = rig->Malloc(200 * MiB);
  rig->Free(whole);
  rig.sim->SetExternalUse(0, 56 * MiB);
  const GraphScope scope(*rig);  // Nothing may be released.
  CHECK(rig->Malloc(20 * MiB) == whole);
  CHECK(rig.sim->log == "take 200.00 MiB; ");
}

TEST_CASE("on a full device the allocator") {
  CuAllocatorOptions options;
  options.memory_factor = 100;  // So that nothing is released ahead of need.
  Rig<LoggingDevice> rig(options, DeviceOf(128 * MiB));

  SECTION("releases what is free") {
    rig.Free(rig.Take(2, 48 * MiB));
    rig.sim->log.clear();
    rig->Malloc(100 * MiB);
    CHECK(rig.sim->log ==
          "refuse 100.00 MiB; release; release; take 100.00 MiB; ");
    CHECK(rig.stats().memory_factor == 1.1);
  }
  SECTION("then asks for less") {
    rig.sim->SetExternalUse(0, 122 * MiB);
    rig->Malloc(4 * MiB);
    CHECK(rig.sim->log == "refuse 12.00 MiB; take 4.00 MiB; ");
  }
  SECTION("gives nothing back for a request that could never fit") {
    rig.Free(rig.Take(1, 8 * MiB));
    rig.sim->log.clear();
    CHECK_THROWS_AS(rig->Malloc(129 * MiB), OutOfMemory);
    CHECK(rig.sim->log.empty());
    CHECK(rig.stats().memory_factor == 100);
  }
}

TEST_CASE("blocks of one size fill a limit") {
  CuAllocatorOptions options = On(EachSource());
  options.limit = 400 * MiB;
  const std::size_t bytes = GENERATE(4 * MiB, 10 * MiB, MiB / 4);
  CAPTURE(Name(options.source), bytes);
  Rig rig(options);
  for (std::size_t i = 0; i < 400 * MiB / bytes * 97 / 100; ++i) {
    REQUIRE_NOTHROW(rig->Malloc(bytes));
  }
}

TEST_CASE("exhaustion lowers memory_factor to 1.1, with one warning") {
  CuAllocatorOptions options = On(EachSource());
  options.memory_factor = GENERATE(1.5, 1.05);
  Rig rig(options, DeviceOf(64 * MiB));
  for (int round = 0; round < 3; ++round) {
    void* block = rig->Malloc(40 * MiB);
    CHECK_THROWS_AS(rig->Malloc(40 * MiB), OutOfMemory);
    rig->Free(block);
  }
  CHECK(rig.stats().memory_factor == std::min(options.memory_factor, 1.1));
  CHECK(rig.errors.text() ==
        (options.memory_factor < 1.1
             ? ""
             : "cucache: device memory ran short on device 0; released the "
               "cache and lowered memory_factor to 1.1\n"));
}

TEST_CASE("the out-of-memory message gives the figures and the tags") {
  CuAllocatorOptions options = On(EachSource());
  options.limit = 64 * MiB;
  Rig rig(options);
  rig.Tagged("activations", 16 * MiB);
  rig.Tagged("weights", 32 * MiB);
  rig->Malloc(2 * MiB);
  const std::string message =
      Thrown<OutOfMemory>([&] { rig->Malloc(20 * MiB); });
  CHECK(message ==
        "out of memory: cannot allocate 20.00 MiB (20971520 bytes) of device "
        "memory on device 0, with 50.00 MiB in use, " +
            FormatBytes(rig.sim->HeldBytes()) +
            " held of a limit of 64.00 MiB, and a largest free block of " +
            FormatBytes(rig.stats().largest_free_bytes) +
            ". In use by tag: \"weights\" 32.00 MiB, \"activations\" 16.00 "
            "MiB, (no tag) 2.00 MiB. Try a higher limit, or keeping fewer "
            "blocks live.");
}

TEST_CASE("a fragmented pool advises mapped, which does serve the request") {
  const Source source = GENERATE(Source::kSegments, Source::kMapped);
  Rig rig(On(source), DeviceOf(GiB));
  const std::vector<void*> blocks = Quarters(rig);
  rig.Free({blocks[0], blocks[2]});
  if (source == Source::kMapped) {
    CHECK(rig->Malloc(20 * MiB) != nullptr);
  } else {
    CHECK_THROWS_WITH(rig->Malloc(20 * MiB),
                      Says("largest free block of 16.00 MiB") &&
                          Says("Try CUCACHE_SOURCE=mapped"));
  }
}

TEST_CASE("blocks are filled as they are allocated and freed") {
  CuAllocatorOptions options = On(EachSource());
  options.fill_on_allocate = 'a';
  options.fill_on_free = 'f';
  Rig rig(options);
  const std::size_t rows = GENERATE(1, 30);
  for (int round = 0; round < 2; ++round) {  // A miss, then a hit.
    std::size_t pitch = 0;
    char* block = static_cast<char*>(rig->MallocPitch(1000, rows, &pitch));
    const auto count = [&](char byte) -> std::size_t {
      return std::count(block, block + pitch * rows, byte);
    };
    CHECK(count('a') == pitch * rows);
    // The fill must come after work that is still queued.
    rig.sim->Launch(0, nullptr, {Simulator::Writes(block, 1)},
                    [block] { *block = 'w'; });
    rig->Free(block);
    rig.sim->FinishWork();
    CHECK(count('f') == pitch * rows);
  }
}

TEST_CASE("guard bytes name the block that was overrun, and its tag") {
  CuAllocatorOptions options = On(EachSource());
  options.guard_bytes = 64;
  Rig rig(options);
  const std::size_t rows = GENERATE(1, 3);
  const std::size_t bytes = rows == 1 ? 1000 : 3 * KiB;
  const TagScope tag("logits");
  const auto take = [&] {
    std::size_t pitch = 0;
    void* block = rig->MallocPitch(1000, rows, &pitch);
    REQUIRE(pitch * rows == bytes);
    return std::memset(block, 0, bytes);
  };
  for (const std::size_t offset : {bytes, bytes + 63}) {
    void* block = take();
    static_cast<char*>(block)[offset] = 0;
    std::ostringstream expected;
    expected << "the block of " << bytes << " bytes at " << block
             << ", tagged \"logits\", was overrun: its guard bytes changed, "
             << "first at offset " << offset;
    CHECK(Thrown<GuardViolation>([&] { rig->Free(block); }) == expected.str());
    CHECK(rig.stats().live_blocks == 0);
    CHECK_NOTHROW(rig->Free(take()));
  }
}

// Keeps the ranges that a memory checker would know of.
class CheckedDevice : public Simulator {
 public:
  using Simulator::Simulator;

  void AnnounceHeap(void* heap, std::size_t bytes) override {
    CHECK(heaps.emplace(AddressOf(heap), bytes).second);
  }
  void RetractHeap(void* heap) override {
    const std::uintptr_t start = AddressOf(heap);
    CHECK(blocks.lower_bound(start) ==
          blocks.lower_bound(start + heaps[start]));
    CHECK(heaps[start] != 0);
    heaps.erase(start);
  }
  void AnnounceBlock(void* heap, void* block, std::size_t bytes) override {
    CHECK(block >= heap);
    CHECK(AddressOf(block) + bytes <= AddressOf(heap) + heaps[AddressOf(heap)]);
    CHECK(blocks.emplace(AddressOf(block), bytes).second);
  }
  void RetractBlock(void* block) override {
    CHECK(blocks.erase(AddressOf(block)) == 1);
  }

  std::map<std::uintptr_t, std::size_t> heaps;
  std::map<std::uintptr_t, std::size_t> blocks;
};

TEST_CASE("nvtx announces each heap and block, and retracts it once") {
  CuAllocatorOptions options = On(EachSource());
  options.nvtx = GENERATE(true, false);
  std::shared_ptr<CheckedDevice> device;
  {
    Rig<CheckedDevice> rig(options);
    device = rig.sim;
    Random random(12);
    std::vector<void*> live;
    for (int step = 0; step < 600; ++step) {
      if (step % 200 == 0) rig->Trim();
      if (random.Grows(step, live.size())) {
        const std::size_t rows = 1 + random.Below(2);
        std::size_t pitch = 0;
        live.push_back(rig->MallocPitch(random.Size(23), rows, &pitch));
        if (options.nvtx) {
          REQUIRE(device->blocks[AddressOf(live.back())] == pitch * rows);
        }
      } else {
        rig->Free(random.Draw(live));
      }
      REQUIRE(device->blocks.size() == (options.nvtx ? live.size() : 0));
    }
    CHECK(device->heaps.empty() == !options.nvtx);
    rig.Free(live);
  }
  CHECK(device->heaps.size() + device->blocks.size() == 0);
}

}  // namespace
}  // namespace cucache::test
