// Buffer, and the kinds of memory under it.
#include <cmath>
#include <numeric>
#include <optional>
#include <sstream>
#include <thread>

#include "test/buffer/rig.h"

namespace cucache {
namespace {

using enum Access;
using enum MemoryKind;

Bytes Ramp(std::size_t size) {
  Bytes bytes(size);
  std::iota(bytes.begin(), bytes.end(), 1);
  return bytes;
}

TEST_CASE("each kind has its own limit, accounts and report", "[buffer]") {
  CuAllocatorOptions options = Limited(8 * kMiB, Source::kSegments);
  options.pinned_limit = 4 * kMiB;
  options.managed_limit = 6 * kMiB;
  Rig rig(options, {.devices = 2});
  std::vector<Buffer> full;
  for (const int device : {0, 1}) {
    for (const auto& [kind, limit] : {std::pair{kDevice, 8 * kMiB},
                                      {kPinned, 4 * kMiB},
                                      {kManaged, 6 * kMiB}}) {
      CAPTURE(device, Name(kind));
      CHECK(rig.allocator.CanAllocate(limit, device, kind));
      CHECK_FALSE(rig.allocator.CanAllocate(limit + 1, device, kind));
      const Buffer& all = full.emplace_back(rig.allocator, limit, kind, device);
      CHECK_FALSE(rig.allocator.CanAllocate(1, device, kind));
      CHECK_THROWS_AS(Buffer(rig.allocator, 1, kind, device), OutOfMemory);
      CHECK_THROWS_WITH(Buffer(rig.allocator, 1, kind, device),
                        Says(Name(kind)));
      CHECK(rig.sim->HeldBytes(device, kind) == limit);

      const CuAllocatorStats stats = rig.allocator.GetStats(device, kind);
      CHECK(stats.limit == limit);
      CHECK(stats.in_use_bytes == limit);
      CHECK(stats.live_blocks == 1);
      const BlockInfo last = rig.allocator.LiveBlocks().back();
      CHECK(last.pointer == all.data());
      CHECK(
          (last.device == device && last.kind == kind && last.bytes == limit));

      std::ostringstream report;
      rig.allocator.PrintMemoryUsage(report);
      CHECK_THAT(report.str(),
                 Says("device " + std::to_string(device) + ", " + Name(kind) +
                      " memory: source segments, memory_factor 1.10, limit " +
                      FormatBytes(limit)));
    }
  }
  CHECK(rig.allocator.GetAllStats().size() == 6);

  // What is freed counts as available, and is served from the cache.
  full.clear();
  rig.sim->ResetCounts();
  for (const MemoryKind kind : {kDevice, kPinned, kManaged}) {
    CHECK(rig.allocator.CanAllocate(4 * kMiB, 1, kind));
    const Buffer again(rig.allocator, 4 * kMiB, kind, 1);
  }
  CHECK(rig.sim->DriverCalls() == 0);
}

TEST_CASE("CanAllocate sees other processes' memory", "[buffer]") {
  Rig rig({}, {.capacity = 64 * kMiB});
  CHECK(rig.allocator.CanAllocate(64 * kMiB));
  rig.sim->SetExternalUse(0, 32 * kMiB);
  CHECK_FALSE(rig.allocator.CanAllocate(34 * kMiB));
  CHECK(rig.allocator.CanAllocate(32 * kMiB));
  CHECK_THROWS_WITH(rig.allocator.CanAllocate(1, 1), Says("no device 1"));
}

TEST_CASE("a Buffer of any kind is written, read and cleared", "[buffer]") {
  Rig rig;
  const MemoryKind kind = GENERATE(kDevice, kPinned, kManaged);
  const Stream own(rig.allocator);
  const StreamRef streams[] = {{},
                               own,
                               own.handle(),
                               PerThreadStream(),
                               StreamHandle{},
                               StreamRef::Synchronous()};
  const StreamRef stream = streams[GENERATE(range(0, 6))];
  Buffer buffer(rig.allocator, 1000, kind, -1, stream);
  CHECK(
      (buffer.size() == 1000 && buffer.kind() == kind && buffer.device() == 0));
  const Traffic before = GetTraffic(0, kind);

  buffer.Clear(stream);
  Bytes source = Ramp(100);
  buffer.Write(900, source.data(), 100, stream);
  source.assign(100, 0xEE);  // The write has taken its bytes already.

  Bytes expected(900);
  std::ranges::copy(Ramp(100), std::back_inserter(expected));
  CHECK(Contents(buffer) == expected);
  Bytes tail(3);
  buffer.Read(997, tail.data(), 3, stream);
  rig.sim->FinishWork();
  CHECK(tail == Bytes{98, 99, 100});
  CHECK(GetTraffic(0, kind).bytes_written - before.bytes_written == 1100);
  CHECK(GetTraffic(0, kind).bytes_read - before.bytes_read == 1003);
}

TEST_CASE("a Buffer converts between float and double", "[buffer]") {
  CuAllocatorOptions options = Limited(0);
  options.pinned_limit = GENERATE(0, 1);  // With 1, nothing can be staged.
  Rig rig(options);
  const Stream own(rig.allocator);
  const StreamRef stream = GENERATE(false, true) ? own : StreamRef();
  const double doubles[] = {0.1, -2, 1e300};
  Buffer buffer(rig.allocator, 32);

  buffer.WriteAs<float>(5, doubles, 3, stream);
  std::vector<float> floats(3);
  buffer.Read(20, floats.data(), 12);
  CHECK(floats == std::vector<float>{0.1F, -2, INFINITY});
  std::vector<double> wide(3);
  buffer.ReadAs<float>(5, wide.data(), 3, stream);
  CHECK(wide == std::vector<double>{0.1F, -2, INFINITY});

  buffer.WriteAs<double>(1, floats.data(), 2, stream);
  buffer.WriteAs<double>(3, doubles, 1, stream);
  buffer.ReadAs<double>(1, wide.data(), 3);
  CHECK(wide == std::vector<double>{0.1F, -2, 0.1});
  buffer.ReadAs<double>(1, floats.data(), 3, stream);
  CHECK(floats == std::vector<float>{0.1F, -2, 0.1F});
}

TEST_CASE("bad accesses are refused and change nothing", "[buffer]") {
  Rig rig({}, {.devices = 2});
  Buffer buffer(rig.allocator, 64);
  Bytes host = Ramp(65);
  double reals[17] = {};
  buffer.Write(0, host.data(), 64);

  CHECK_THROWS_WITH(buffer.Write(1, host.data(), 64),
                    "cannot write 64 bytes at offset 1: out of bounds in a "
                    "buffer of 64 bytes");
  CHECK_THROWS_AS(buffer.Read(65, host.data(), 0), InvalidArgument);
  CHECK_THROWS_AS(buffer.Read(SIZE_MAX, host.data(), 2), InvalidArgument);
  CHECK_THROWS_AS(buffer.Write(2, host.data(), SIZE_MAX), InvalidArgument);
  CHECK_THROWS_WITH(buffer.WriteAs<float>(0, reals, 17), Says("of 16 floats"));
  CHECK_THROWS_WITH(buffer.ReadAs<double>(SIZE_MAX / 8 + 1, reals, 1),
                    Says("of 8 doubles"));
  CHECK_THROWS_WITH(buffer.Write(0, nullptr, 1), Says("null"));
  CHECK_THROWS_WITH(buffer.View(32, 33), Says("out of bounds"));
  CHECK_THROWS_WITH(buffer.View(8, 8).Write(4, host.data(), 5),
                    Says("buffer of 8 bytes"));
  CHECK_THROWS_WITH(buffer.CopyFrom(buffer.View(0, 8)), Says("8 bytes into"));
  CHECK_THROWS_WITH(buffer.View(0, 8).CopyFrom(buffer.View(7, 8)),
                    Says("overlap"));
  CHECK_THROWS_WITH(buffer.Host(kRead), Says("device memory"));
  CHECK_THROWS_WITH(buffer.Clear(Stream(rig.allocator, 1)),
                    Says("stream of device 1"));
  CHECK_THROWS_WITH(buffer.CopyTo(kDevice, 2), Says("the devices are 0 to 1"));
  CHECK_THROWS_AS(Buffer(rig.allocator, SIZE_MAX), SizeOverflow);
  Rig other;
  CHECK_THROWS_WITH(buffer.CopyFrom(Buffer(other.allocator, 64)),
                    Says("different backends"));

  const Stream stream(rig.allocator);
  Simulator::GraphHandle graph = 0;
  rig.sim->BeginCapture(0, stream.handle());
  CHECK_THROWS_WITH(buffer.Clear(stream), Says("capturing"));
  CHECK(rig.sim->EndCapture(0, stream.handle(), &graph) == Status::kSuccess);
  CHECK(Contents(buffer) == Ramp(64));
}

TEST_CASE("empty and moved-from Buffers do nothing", "[buffer]") {
  Rig rig;
  Buffer moved(rig.allocator, 8);
  const Buffer taker = std::move(moved);
  Buffer none;
  Buffer zero(rig.allocator, 0);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  for (Buffer* buffer : {&moved, &none, &zero}) {
    CHECK((buffer->empty() && buffer->data() == nullptr));
    buffer->Clear();
    buffer->Write(0, nullptr, 0);
    CHECK(buffer->CopyTo(kPinned).empty());
    CHECK(buffer->View(0, 0).Device(kRead).data() == nullptr);
    CHECK_THROWS_AS(buffer->Write(0, "x", 1), InvalidArgument);
  }
  CHECK(taker.size() == 8);
}

TEST_CASE("a Buffer is copied across kinds and devices", "[buffer]") {
  Rig rig(Limited(0, GENERATE(Source::kSegments, Source::kMapped)),
          {.devices = 2, .peer_access = GENERATE(true, false)});
  const Stream own(rig.allocator, 1);
  const StreamRef stream = GENERATE(false, true) ? own : StreamRef();
  const Traffic first = GetTraffic(0);
  const Traffic second = GetTraffic(1);

  Buffer buffer(rig.allocator, 200, kPinned);
  buffer.Write(0, Ramp(200).data(), 200, stream);
  buffer = buffer.CopyTo(kDevice, -1, stream);
  buffer = buffer.CopyTo(kDevice, 1, stream);
  buffer = buffer.CopyTo(kManaged, -1, stream);
  CHECK((buffer.kind() == kManaged && buffer.device() == 1));
  CHECK(Contents(buffer) == Ramp(200));
  CHECK(GetTraffic(0).bytes_read - first.bytes_read == 200);
  CHECK(GetTraffic(1).bytes_written - second.bytes_written == 200);
}

TEST_CASE("mapped memory is copied between devices that are not peers",
          "[buffer]") {
  Rig rig(Limited(0, Source::kMapped), {.devices = 2, .peer_access = false});
  const Stream far(rig.allocator, 1);
  Buffer buffer(rig.allocator, 8);
  Bytes seen(8);
  CHECK(rig.sim->Copy(1, seen.data(), buffer.data(), 8, far.handle()) ==
        Status::kInvalidValue);
  rig.sim->ClearViolations();

  buffer.Write(0, Ramp(8).data(), 8, far);
  buffer.View(0, 4).CopyFrom(buffer.View(4, 4), far);
  buffer.Read(0, seen.data(), 8, far);
  CHECK(rig.sim->UnfinishedWork() == 3);
  far.Synchronize();
  CHECK(seen == Bytes{5, 6, 7, 8, 5, 6, 7, 8});

  MirroredBuffer mirror(rig.allocator, 8);
  rig.Add(mirror.Device(kReadWrite), 3, nullptr);
  mirror.MoveTo(1);
  CHECK(rig.AllAre(mirror.Host(kRead), 3));
}

TEST_CASE("a view keeps its parent's memory alive", "[buffer]") {
  Rig rig;
  Buffer inner;
  {
    Buffer parent(rig.allocator, 100);
    parent.Write(0, Ramp(100).data(), 100);
    inner = parent.View(10, 50).View(5, 2);
    CHECK(inner.data() == static_cast<char*>(parent.data()) + 15);
    parent.View(0, 2).CopyFrom(inner);
    inner.View(1, 1).Clear();
    CHECK(Contents(parent.View(0, 3)) == Bytes{16, 17, 3});
  }
  CHECK(rig.allocator.LiveBlocks().size() == 1);
  CHECK(Contents(inner) == Bytes{16, 0});
}

TEST_CASE("a read waits for the last write alone", "[buffer]") {
  Rig rig;
  const Stream writer(rig.allocator);
  const Stream reader(rig.allocator);
  Buffer buffer(rig.allocator, 16);
  buffer.Clear(reader);
  rig.Add(buffer.Device(kReadWrite, writer), 7, writer.handle());
  bool later_work_ran = false;
  rig.sim->Launch(0, writer.handle(), {}, [&] { later_work_ran = true; });
  Bytes seen;
  rig.Look(buffer.Device(kRead, reader), &seen, reader.handle());

  CHECK(Contents(buffer) == Bytes(16, 7));
  CHECK_FALSE(later_work_ran);
  CHECK(seen.empty());

  buffer.Clear();  // A write does wait for the reads.
  CHECK(seen == Bytes(16, 7));
  CHECK_FALSE(later_work_ran);
  rig.sim->FinishWork();
}

TEST_CASE("overlapping leases of views are all waited for", "[buffer]") {
  Rig rig;
  const Stream a(rig.allocator);
  const Stream b(rig.allocator);
  Buffer buffer(rig.allocator, 4);
  buffer.Clear();
  {
    const Lease left = buffer.View(0, 2).Device(kWrite, a);
    const Lease right = buffer.View(2, 2).Device(kWrite, b);
    rig.Add(left, 1, a.handle());
    rig.Add(right, 2, b.handle());
  }
  CHECK(Contents(buffer) == Bytes{1, 1, 2, 2});
}

TEST_CASE("a first write follows the last owner's work", "[buffer]") {
  Rig rig;
  const StreamRef order = StreamRef::ThreadDefault();
  void* old = rig.allocator.Malloc(256, order);
  rig.sim->Launch(0, PerThreadStream(), {rig.sim->Writes(old, 256)});
  rig.allocator.Free(old, order);
  Buffer buffer(rig.allocator, 256, kDevice, -1, order);
  REQUIRE(buffer.data() == old);
  buffer.Clear(Stream(rig.allocator));
  CHECK_THAT(rig.sim->DescribeViolations(), SaysNothing());
}

TEST_CASE("a busy Buffer outlives its streams and is not reused", "[buffer]") {
  const MemoryKind kind = GENERATE(kDevice, kPinned, kManaged);
  CuAllocatorOptions options = Limited(2 * kMiB);
  options.pinned_limit = options.managed_limit = options.limit;
  Rig rig(options, {.devices = 2});
  const int device = GENERATE(0, 1);
  rig.sim->EnablePeerAccess(1, 0);
  std::optional<Buffer> buffer(std::in_place, rig.allocator, 2 * kMiB, kind);
  buffer->Clear();
  // Each has the handle of the last, and none is ordered after it.
  for (int i = 0; i < 3; ++i) {
    StreamHandle raw = nullptr;
    rig.sim->CreateStream(device, &raw);
    rig.Add(buffer->View(0, 8).Device(kReadWrite, raw), 1, raw, device);
    rig.sim->DestroyStream(device, raw);
  }
  buffer.reset();
  CHECK(rig.sim->UnfinishedWork() == 3);

  Buffer next(rig.allocator, 2 * kMiB, kind);
  next.Clear();
  CHECK_THAT(rig.sim->DescribeViolations(), SaysNothing());
}

TEST_CASE("the host's lease of a Buffer waits for the device", "[buffer]") {
  Rig rig({}, {.concurrent_managed_access = false});
  const Stream stream(rig.allocator);
  const Stream other(rig.allocator);
  Buffer buffer(rig.allocator, 64, GENERATE(kPinned, kManaged));
  rig.Set(buffer.Host(kWrite), 4);
  rig.Add(buffer.Device(kReadWrite, stream), 1, stream.handle());
  rig.sim->Launch(0, other.handle(), {});
  CHECK(rig.AllAre(buffer.Host(kRead), 5));
}

TEST_CASE("a per-thread stream's lease may end on another thread", "[buffer]") {
  Rig rig;
  Buffer buffer(rig.allocator, 8);
  buffer.Clear();
  Lease lease = buffer.Device(kReadWrite, PerThreadStream());
  rig.Add(lease, 3, PerThreadStream());
  std::thread([&] { lease.End(); }).join();
  CHECK(Contents(buffer) == Bytes(8, 3));
}

TEST_CASE("Buffers made in a loop reuse memory and events", "[buffer]") {
  Rig rig;
  const Stream stream(rig.allocator);
  Buffer weights(rig.allocator, 64);
  weights.Clear();
  for (int i = 0; i < 200; ++i) {
    weights.Device(kRead, stream).End();
    Buffer(rig.allocator, kMiB, kDevice, -1, StreamRef::ThreadDefault())
        .Clear(LegacyStream());
  }
  CHECK(rig.sim->LiveEvents() < 8);
  CHECK(rig.allocator.GetStats().hits >= 199);
}

TEST_CASE("a Buffer survives the failure of any driver call", "[buffer]") {
  FailEachCall([](std::uint64_t k) {
    Rig rig({}, {.devices = 2});
    const Stream a(rig.allocator);
    const Stream b(rig.allocator, 1);
    const double values[] = {1, 2, 3, 4};
    std::vector<double> seen(4);
    rig.sim->FailNthCall(k, Status::kUnknown);
    {
      Buffer first;
      Buffer second;
      Insist([&] { first = Buffer(rig.allocator, 16, kDevice, -1, a); });
      Insist([&] { first.Clear(); });
      Insist([&] { first.WriteAs<float>(0, values, 4, a.handle()); });
      Insist([&] { second = first.CopyTo(kDevice, 1, b); });
      Insist([&] { first.Clear(a); });
      first = {};
      Insist([&] { Buffer(rig.allocator, 16).Clear(); });
      Insist([&] { second.ReadAs<float>(0, seen.data(), 4); });
    }
    CHECK(seen == std::vector<double>{1, 2, 3, 4});
    return rig.sim->InjectedFailures() > 0;
  });
}

}  // namespace
}  // namespace cucache
