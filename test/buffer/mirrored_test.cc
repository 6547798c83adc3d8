// MirroredBuffer's coherence, placement and spilling.
#include <optional>
#include <utility>

#include "test/buffer/rig.h"

namespace cucache {
namespace {

using enum Access;

constexpr std::size_t kPage = 2 * kMiB;

MirroredBuffer Filled(Rig& rig, std::size_t bytes, int value,
                      const MirrorOptions& options = {}) {
  MirroredBuffer buffer(rig.allocator, bytes, options);
  rig.Set(buffer.Host(kWrite), value);
  return buffer;
}

// Its device copy is the only current one.
MirroredBuffer Dirty(Rig& rig, std::size_t bytes, int value) {
  MirroredBuffer buffer = Filled(rig, bytes, value);
  buffer.Device(kReadWrite).End();
  return buffer;
}

TEST_CASE("a copy is made only when the other is stale", "[mirrored]") {
  Rig rig;
  const Stream a(rig.allocator);
  const Stream b(rig.allocator);
  const bool pinned = GENERATE(true, false);
  MirroredBuffer buffer = Filled(rig, 100, 1, {.pinned = pinned});
  const auto copies = [&] { return rig.sim->Calls(Call::kCopy); };
  const Traffic before = GetTraffic(0);
  CHECK(buffer.state().pinned == pinned);
  CHECK_FALSE(buffer.state().resident);

  Bytes on_a;
  Bytes on_b;
  rig.Look(buffer.Device(kRead, a), &on_a, a.handle());
  rig.Look(buffer.Device(kRead, b), &on_b, b.handle());
  CHECK(rig.AllAre(buffer.Host(kRead), 1));
  CHECK(copies() == 1);
  CHECK(rig.sim->UnfinishedWork() == 3);  // Nothing had to wait.

  rig.Set(buffer.Host(kWrite), 2);  // This has to, for the upload.
  rig.Add(buffer.Device(kReadWrite, a), 1, a.handle());
  rig.Add(buffer.Device(kReadWrite), 1, PerThreadStream());
  CHECK(copies() == 2);
  CHECK(rig.AllAre(buffer.Host(kRead), 4));
  CHECK(rig.AllAre(buffer.Host(kReadWrite), 4));
  CHECK(copies() == 3);
  CHECK((on_a == Bytes(100, 1) && on_b == on_a));

  buffer.Device(kWrite).End();  // Neither fetches what it will overwrite.
  buffer.Host(kWrite).End();
  CHECK(copies() == 3);
  CHECK((buffer.state().uploads == 2 && buffer.state().downloads == 1));
  CHECK(GetTraffic(0).bytes_written - before.bytes_written == 200);
  CHECK(GetTraffic(0).bytes_read - before.bytes_read == 100);
}

TEST_CASE("a new MirroredBuffer is zeros, at no copy", "[mirrored]") {
  Rig rig;
  MirroredBuffer buffer(rig.allocator, 64);
  Bytes seen;
  rig.Look(buffer.Device(kRead), &seen, nullptr);
  CHECK(buffer.Evict());
  CHECK(rig.AllAre(buffer.Host(kRead), 0));
  rig.sim->FinishWork();
  CHECK(seen == Bytes(64));
  CHECK(rig.sim->Calls(Call::kCopy) == 0);

  MirroredBuffer empty(rig.allocator, 0);
  CHECK(empty.Device(kReadWrite).data() == nullptr);
  CHECK(empty.Host(kRead).data() == nullptr);
}

TEST_CASE("prefetches queue their copies and do not wait", "[mirrored]") {
  Rig rig;
  const Stream stream(rig.allocator);
  MirroredBuffer buffer = Filled(rig, 64, 1, {.pinned = GENERATE(true, false)});
  buffer.Prefetch(stream);
  rig.Add(buffer.Device(kReadWrite), 1, nullptr);
  buffer.PrefetchToHost(stream);
  CHECK(rig.sim->UnfinishedWork() == 3);
  if (GENERATE(false, true)) CHECK(buffer.Evict());
  CHECK(rig.AllAre(buffer.Host(kRead), 2));
  CHECK(rig.sim->Calls(Call::kCopy) == 2);
}

TEST_CASE("a host lease records the stream that it names", "[mirrored]") {
  Rig rig;
  const Stream stream(rig.allocator);
  MirroredBuffer buffer = Filled(rig, 8, 1);
  Bytes seen;
  rig.Look(buffer.Host(kRead, stream), &seen, stream.handle());
  rig.Set(buffer.Host(kWrite), 2);
  CHECK(seen == Bytes(8, 1));
}

TEST_CASE("leases that cannot be coherent are refused", "[mirrored]") {
  Rig rig({}, {.devices = 2});
  const Stream a(rig.allocator);
  const Stream b(rig.allocator);
  MirroredBuffer buffer = Filled(rig, 64, 1);
  {
    const Lease in = buffer.Device(kRead, a);
    CHECK(buffer.Device(kRead, b).data() == in.data());
    CHECK(rig.AllAre(buffer.Host(kRead), 1));
    CHECK_THROWS_WITH(buffer.Host(kWrite), Says("already has a lease"));
    CHECK_THROWS_AS(buffer.Device(kWrite, b), InvalidArgument);
    CHECK_THROWS_AS(buffer.MoveTo(1), InvalidArgument);
    CHECK_THROWS_AS(buffer.UseZeroCopy(), InvalidArgument);
    CHECK_FALSE(buffer.Evict());
    rig.Add(buffer.Device(kReadWrite, a), 1, a.handle());  // In place.
  }
  {
    const Lease out = buffer.Host(kReadWrite);
    CHECK_THROWS_AS(buffer.Device(kRead), InvalidArgument);
  }
  CHECK_THROWS_WITH(buffer.Device(kRead, Stream(rig.allocator, 1)),
                    Says("call MoveTo first"));
  CHECK_THROWS_WITH(buffer.MoveTo(2), Says("the devices are 0 to 1"));
  CHECK_THROWS_AS(MirroredBuffer(rig.allocator, 1, {.device = -3}),
                  InvalidArgument);
  CHECK_THROWS_AS(MirroredBuffer(rig.allocator, SIZE_MAX, {.pinned = false}),
                  SizeOverflow);
  CHECK(rig.AllAre(buffer.Host(kRead), 2));
}

TEST_CASE("a lease outlives its buffer, and a buffer its streams",
          "[mirrored]") {
  Rig rig(Limited(kPage));
  Bytes seen;
  {
    MirroredBuffer first =
        Filled(rig, kPage, 1, {.pinned = GENERATE(true, false)});
    StreamHandle raw = nullptr;
    rig.sim->CreateStream(0, &raw);
    first.Prefetch(raw);
    rig.sim->DestroyStream(0, raw);

    const Stream stream(rig.allocator);
    const Lease lease = first.Device(kRead, stream);
    { const MirroredBuffer taker = std::move(first); }
    // NOLINTNEXTLINE(bugprone-use-after-move)
    CHECK_THROWS_WITH(first.Host(kRead), Says("moved from"));
    rig.Look(lease, &seen, stream.handle());
  }
  MirroredBuffer next = Dirty(rig, kPage, 9);
  CHECK(rig.AllAre(next.Host(kRead), 9));
  CHECK((seen == Bytes(kPage, 1)));
}

TEST_CASE("a MirroredBuffer moves to another device", "[mirrored]") {
  Rig rig(Limited(kPage), {.devices = 2});
  MirroredBuffer buffer = Filled(rig, 64, 1);
  rig.Add(buffer.Device(kReadWrite), 1, nullptr);
  {
    const Buffer full(rig.allocator, kPage, MemoryKind::kDevice, 1);
    CHECK_THROWS_AS(buffer.MoveTo(1), OutOfMemory);
    CHECK((buffer.device() == 0 && buffer.state().device_current));
  }
  buffer.MoveTo(1);
  CHECK(rig.allocator.GetStats(0).live_blocks == 0);
  rig.Add(buffer.Device(kReadWrite), 1, nullptr, 1);
  CHECK(buffer.state().downloads == 0);

  const Buffer old_home(rig.allocator, kPage, MemoryKind::kDevice, 0);
  CHECK(buffer.state().resident);
  const Buffer new_home(rig.allocator, kPage, MemoryKind::kDevice, 1);
  CHECK(buffer.state().spills == 1);
  buffer.MoveTo(0);  // With nothing on the device, it needs no room.
  CHECK(rig.AllAre(buffer.Host(kRead), 3));
}

TEST_CASE("a MirroredBuffer goes zero-copy and is promoted", "[mirrored]") {
  Rig rig(Limited(kPage));
  MirroredBuffer buffer = Dirty(rig, 64, 1);
  void* host = buffer.Host(kRead).data();
  std::optional<Buffer> full(std::in_place, rig.allocator, kPage);
  CHECK_THROWS_AS(buffer.Device(kRead), OutOfMemory);
  GENERATE(false, true) ? buffer.UseZeroCopy()
                        : buffer.SetZeroCopyFallback(true);

  CHECK(buffer.Device(kRead).data() == host);
  rig.Add(buffer.Device(kReadWrite), 1, nullptr);
  CHECK(rig.AllAre(buffer.Host(kRead), 2));
  CHECK_THROWS_AS(buffer.Promote(), OutOfMemory);
  CHECK(buffer.state().zero_copy);

  full.reset();
  const Stream stream(rig.allocator);
  rig.Add(buffer.Device(kReadWrite), 1, nullptr);
  buffer.Promote(stream);
  CHECK(buffer.Device(kRead).data() != host);
  rig.Add(buffer.Device(kReadWrite), 1, nullptr);
  buffer.UseZeroCopy();
  CHECK_FALSE(buffer.state().resident);
  CHECK(rig.AllAre(buffer.Host(kRead), 4));
}

TEST_CASE("the host copy is pageable once pinned memory is out", "[mirrored]") {
  CuAllocatorOptions options = Limited(kPage);
  options.pinned_limit = kPage;
  Rig rig(options);
  MirroredBuffer first = Dirty(rig, kPage, 1);
  MirroredBuffer second = Dirty(rig, kPage, 2);
  CHECK((first.state().pinned && !second.state().pinned));
  CHECK_THROWS_WITH(second.UseZeroCopy(), Says("pageable"));
  CHECK_THROWS_WITH(second.SetZeroCopyFallback(true), Says("pageable"));
  first.Prefetch();
  CHECK(
      (rig.AllAre(first.Host(kRead), 1) && rig.AllAre(second.Host(kRead), 2)));
}

TEST_CASE("buffers spill by size times age, unless leased", "[mirrored]") {
  Rig rig(Limited(7 * kPage));
  MirroredBuffer leased = Dirty(rig, kPage, 1);
  const Lease lease = leased.Device(kRead);
  MirroredBuffer old = Dirty(rig, kPage, 2);
  MirroredBuffer large = Dirty(rig, 4 * kPage, 3);
  MirroredBuffer young = Dirty(rig, kPage, 4);

  const Buffer first(rig.allocator, 4 * kPage);
  CHECK(large.state().spills == 1);
  CHECK((old.state().resident && young.state().resident));
  const Buffer second(rig.allocator, kPage);
  CHECK((!old.state().resident && young.state().resident));
  const Buffer third(rig.allocator, kPage);
  CHECK_THROWS_AS(Buffer(rig.allocator, kPage), OutOfMemory);
  CHECK(leased.state().spills == 0);
  CHECK(rig.AllAre(old.Host(kRead), 2));
  CHECK(rig.AllAre(large.Host(kRead), 3));
}

TEST_CASE("buffers of one size spill in order of last use", "[mirrored]") {
  constexpr int kBuffers = 8;
  Rig rig(Limited(kBuffers * kPage));
  std::vector<MirroredBuffer> buffers;
  buffers.reserve(kBuffers);
  for (int i = 0; i < kBuffers; ++i) buffers.push_back(Dirty(rig, kPage, i));
  constexpr std::array kOrder{5, 2, 7, 0, 3, 6, 1, 4};
  for (const int i : kOrder) buffers[i].Prefetch();

  // One whose spill fails keeps its place.
  rig.sim->FailCall(Call::kCopy, Status::kUnknown);
  std::vector<Buffer> room;
  for (const int i : {2, 5, 7, 0, 3, 6, 1, 4}) {
    CHECK(buffers[i].state().resident);
    room.emplace_back(rig.allocator, kPage);
    CHECK(!buffers[i].state().resident);
  }
}

TEST_CASE("a buffer that was only read is never copied back", "[mirrored]") {
  Rig rig(Limited(kPage));
  MirroredBuffer a = Filled(rig, kPage, 1);
  MirroredBuffer b = Filled(rig, kPage, 2);
  const std::uint64_t read = GetTraffic(0).bytes_read;
  for (int i = 0; i < 3; ++i) {
    a.Device(kRead).End();
    b.Device(kRead).End();
  }
  CHECK(rig.AllAre(a.Host(kRead), 1));
  CHECK(rig.AllAre(b.Host(kRead), 2));
  CHECK(a.state().spills == 3);
  CHECK(rig.sim->Calls(Call::kCopy) == 6);  // The uploads.
  CHECK(GetTraffic(0).bytes_read == read);
}

TEST_CASE("pressure goes to the cache, callbacks, spills, error",
          "[mirrored]") {
  Rig rig(Limited(3 * kPage));
  MirroredBuffer buffer = Dirty(rig, kPage, 1);
  void* users_cache = rig.allocator.Malloc(kPage);
  rig.allocator.Free(rig.allocator.Malloc(kPage));
  int calls = 0;
  rig.allocator.AddPressureCallback([&](const Pressure&) {
    ++calls;
    rig.allocator.Free(users_cache);
    return std::exchange(users_cache, nullptr) != nullptr;
  });

  const Buffer first(rig.allocator, kPage);
  CHECK(calls == 0);
  const Buffer second(rig.allocator, kPage);
  CHECK((calls == 1 && buffer.state().resident));
  const Buffer third(rig.allocator, kPage);
  CHECK(buffer.state().spills == 1);
  CHECK_THROWS_AS(Buffer(rig.allocator, kPage), OutOfMemory);
}

TEST_CASE("a callback may evict, lease and destroy buffers", "[mirrored]") {
  Rig rig(Limited(2 * kPage));
  std::optional<MirroredBuffer> doomed = Dirty(rig, kPage, 1);
  MirroredBuffer kept = Dirty(rig, kPage, 2);
  std::optional<MirroredBuffer> wanted = Filled(rig, 2 * kPage, 3);
  rig.allocator.AddPressureCallback([&](const Pressure&) {
    if (!doomed) return false;
    CHECK(rig.AllAre(kept.Host(kRead), 2));
    CHECK(kept.Evict());
    CHECK_THROWS_AS(wanted->Device(kRead), InvalidArgument);
    doomed.reset();
    wanted.reset();
    return true;
  });
  Bytes seen;
  rig.Look(wanted->Device(kRead), &seen, nullptr);
  rig.sim->FinishWork();
  CHECK((seen == Bytes(2 * kPage, 3)));
}

TEST_CASE("a failed spill leaves the data on the device", "[mirrored]") {
  Rig rig(Limited(2 * kPage));
  MirroredBuffer old = Dirty(rig, kPage, 1);
  MirroredBuffer young = Dirty(rig, kPage, 2);
  rig.sim->FailCall(Call::kCopy, Status::kUnknown, 1, 2);
  CHECK_THROWS_WITH(rig.allocator.Malloc(kPage), Says("cannot copy a buffer"));
  CHECK((old.state().device_current && young.state().device_current));

  rig.sim->FailCall(Call::kCopy, Status::kUnknown);
  const Buffer room(rig.allocator, kPage);  // The next in line goes instead.
  CHECK((old.state().resident && !young.state().resident));

  // The copy is queued, but cannot be waited for.
  rig.sim->FailCall(Call::kSynchronizeStream, Status::kUnknown);
  rig.sim->FailCall(Call::kSynchronizeDevice, Status::kUnknown);
  CHECK_THROWS_AS(old.Evict(), DriverError);
  CHECK((old.state().device_current && !old.state().host_current));
  CHECK((rig.AllAre(old.Host(kRead), 1) && rig.AllAre(young.Host(kRead), 2)));
}

TEST_CASE("mirrors survive the failure of any driver call", "[mirrored]") {
  const Source source =
      GENERATE(Source::kSegments, Source::kMapped, Source::kDirect);
  const Status status = GENERATE(Status::kUnknown, Status::kOutOfMemory);
  FailEachCall([&](std::uint64_t k) {
    Rig rig(Limited(kPage, source), {.devices = 2});
    const Stream a(rig.allocator);
    const Stream b(rig.allocator);
    MirroredBuffer x = Filled(rig, 64, 10);
    MirroredBuffer y = Filled(rig, 64, 20, {.pinned = false});
    const auto add = [&](MirroredBuffer& buffer, StreamRef stream, int device) {
      Insist([&] {
        const Lease lease = buffer.Device(kReadWrite, stream);
        rig.sim->Check(rig.Add(lease, 1, stream.handle(), device), "launch");
      });
    };
    const auto fill_device = [&] {
      Insist([&] { Buffer(rig.allocator, kPage).View(0, 512).Clear(b); });
    };
    rig.sim->FailNthCall(k, status);
    add(x, a, 0);
    add(y, b.handle(), 0);
    add(x, {}, 0);
    fill_device();
    add(y, a, 0);
    Insist([&] { y.PrefetchToHost(b); });
    Insist([&] { x.UseZeroCopy(); });
    add(x, a, 0);
    Insist([&] { x.Promote(b); });
    Insist([&] { x.MoveTo(1); });
    add(x, {}, 1);
    fill_device();
    Insist([&] { x.Evict(); });
    Insist([&] { y.Prefetch(a); });
    rig.sim->ClearFailures();
    CHECK(rig.AllAre(x.Host(kRead), 14));
    CHECK(rig.AllAre(y.Host(kRead), 22));
    return rig.sim->InjectedFailures() > 0;
  });
}

}  // namespace
}  // namespace cucache
