// The host runs out of memory. A program of its own, as it replaces `new`.
#include <cstdlib>
#include <new>

#include "core/arena.h"
#include "test/core/rig.h"

namespace {
bool host_is_full = false;
int failing_in = 0;  // If positive, which allocation from now on is refused.
}  // namespace

void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  if (failing_in > 0 && --failing_in == 0) return nullptr;
  return host_is_full ? nullptr : std::malloc(bytes);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace cucache::test {
namespace {

// Calls `take` with the host full, and gives null if that stops it.
template <typename Take>
void* WithHostFull(Take take) {
  void* taken = nullptr;
  host_is_full = true;
  try {
    taken = take();
  } catch (const std::bad_alloc&) {
    taken = nullptr;
  }
  host_is_full = false;
  return taken;
}

TEST_CASE("a cut for whose records the host has no memory changes nothing") {
  // With an offset it needs two records, and so may find one or none.
  const std::size_t offset = GENERATE(0, 256);
  const bool odd = GENERATE(false, true);
  detail::Arena arena;
  detail::FreeSpans spans;
  detail::Block* first = arena.AddRegion(GiB, GiB, detail::kLargeZone);
  spans.Add(odd ? arena.Split(first, 256) : first);
  const auto cut = [&] {
    detail::Block* rest = spans.Fit<1>(detail::FreeSpans::kLarge, MiB, 256);
    return arena.Cut(spans, rest != nullptr ? rest : first, offset, KiB);
  };
  std::size_t free = spans.bytes();
  while (WithHostFull(cut) != nullptr) free -= KiB;
  CHECK(spans.bytes() == free);
  CHECK_NOTHROW(spans.SelfCheck());
  CHECK_NOTHROW(arena.SelfCheck());
  CHECK(cut()->size == KiB);
}

TEST_CASE("a Malloc for which the host has no memory loses none") {
  CuAllocatorOptions options = On(EachSplittingSource());
  options.initial_reservation = 64 * MiB;
  Rig rig(options);
  std::vector<void*> blocks;
  int refusals = 0;
  while (blocks.size() < 3000) {
    const auto take = [&] { return rig->Malloc(KiB); };
    void* block = blocks.empty() ? take() : WithHostFull(take);
    refusals += block == nullptr;
    blocks.push_back(block != nullptr ? block : take());
  }
  CHECK(refusals > 0);
  CHECK(rig.stats().in_use_bytes == 3000 * KiB);
  rig.Free(blocks);
  rig->Trim();
  CHECK(rig.sim->HeldBytes() == 0);
}

TEST_CASE("a Malloc that fails in a capture leaves the graph its memory") {
  bool refused = true;
  for (int nth = 1; refused; ++nth) {
    CAPTURE(nth);
    Rig rig(On(Source::kSegments));
    const Stream stream(*rig);
    void* used = nullptr;
    const Simulator::GraphHandle graph = rig.Capture(stream, [&] {
      used = rig.Churn(64 * MiB, stream);
      failing_in = nth;
      try {
        rig->Malloc(64 * MiB, stream);
        refused = failing_in == 0;
      } catch (const std::bad_alloc&) {
        refused = true;
      }
      failing_in = 0;
    });
    rig->Trim();
    CHECK(rig->Owns(used));
    rig.sim->DestroyGraph(graph);
  }
}

}  // namespace
}  // namespace cucache::test
