// A program that names no stream is ordered as it would be with cudaMemcpy.
#include "test/buffer/rig.h"

namespace cucache {
namespace {

using enum Access;
using enum MemoryKind;

void SetByte(Rig& rig, void* pointer, int value, StreamHandle stream = nullptr,
             int device = 0) {
  REQUIRE(rig.sim->Fill(device, pointer, value, 1, stream) == Status::kSuccess);
}

TEST_CASE("a copy with no stream follows the default stream's kernels",
          "[buffer]") {
  Rig rig({}, {.devices = 2});
  const int device = GENERATE(0, 1);
  const MemoryKind kind = GENERATE(kDevice, kPinned);
  Buffer buffer(rig.allocator, 1, kind, device);
  const int worker = kind == kDevice ? device : 0;
  StreamHandle stream = GENERATE(LegacyStream(), PerThreadStream());

  SetByte(rig, buffer.data(), 2, stream, worker);
  CHECK(Contents(buffer) == Bytes{2});
  for (const int other : {0, 1}) {
    SetByte(rig, buffer.data(), 3 + other, stream, worker);
    CHECK(Contents(buffer.CopyTo(kDevice, other)).at(0) == 3 + other);
  }
  SetByte(rig, buffer.data(), 5, stream, worker);
  buffer.Write(0, "\6", 1);
  CHECK(Contents(buffer) == Bytes{6});
  SetByte(rig, buffer.data(), 7, stream, worker);
  buffer.Clear();
  CHECK(Contents(buffer) == Bytes{0});
}

TEST_CASE("a kernel just after a Buffer's lease is waited for", "[buffer]") {
  Rig rig;
  const Stream stream(rig.allocator);
  Buffer buffer(rig.allocator, 1, kPinned);
  void* pointer = buffer.Device(kWrite).data();
  SetByte(rig, pointer, 2);
  CHECK(rig.AllAre(buffer.Host(kRead), 2));

  pointer = buffer.Device(kWrite).data();
  rig.sim->FinishWork();
  SetByte(rig, pointer, 3);
  rig.Add(buffer.Device(kReadWrite, stream), 1, stream.handle());
  CHECK(Contents(buffer) == Bytes{4});
}

TEST_CASE("a kernel just after a mirror's lease is never lost", "[buffer]") {
  Rig rig;
  MirroredBuffer mirror(rig.allocator, 1);
  rig.Set(mirror.Host(kWrite), 1);
  void* pointer = mirror.Device(kReadWrite).data();
  SetByte(rig, pointer, 2);
  if (GENERATE(false, true)) CHECK(mirror.Evict());
  CHECK(rig.AllAre(mirror.Host(kRead), 2));

  pointer = mirror.Device(kWrite).data();
  SetByte(rig, pointer, 3);
  mirror = MirroredBuffer(rig.allocator, 1);
  const Stream stream(rig.allocator);
  rig.Add(mirror.Device(kReadWrite, stream), 1, stream.handle());
  CHECK(rig.AllAre(mirror.Host(kRead), 1));
}

}  // namespace
}  // namespace cucache
