// The kinds of memory, Buffer, MirroredBuffer and Context on the process-wide
// allocator, through CUDA's own calls. It runs on a GPU or over the stand-in.
#include <cuda_runtime_api.h>

#include "cucache/context.h"
#include "test/buffer/rig.h"

namespace cucache {
namespace {

using enum Access;
using enum MemoryKind;

TEST_CASE("CUDA sees each kind as that kind", "[gpu]") {
  const auto [kind, type] =
      GENERATE(std::pair(kDevice, cudaMemoryTypeDevice),
               std::pair(kPinned, cudaMemoryTypeHost),
               std::pair(kManaged, cudaMemoryTypeManaged));
  const Context context = Context::FromCurrentDevice();
  const Stream& stream = context.stream();
  Buffer buffer(kMiB, kind);
  cudaPointerAttributes attributes{};
  REQUIRE(cudaPointerGetAttributes(&attributes, buffer.data()) == cudaSuccess);
  CHECK(attributes.type == type);
  CHECK(attributes.devicePointer == buffer.data());

  buffer.Clear(stream);
  REQUIRE(cudaMemsetAsync(buffer.View(2, 2).Device(kWrite, stream).data(), 7, 2,
                          stream.handle()) == cudaSuccess);
  const double value = 0.5;
  buffer.WriteAs<float>(2, &value, 1, stream);
  for (const MemoryKind other : {kDevice, kPinned, kManaged}) {
    Buffer copy = buffer.CopyTo(other, -1, stream);
    CHECK(Contents(copy.View(0, 5)) == Bytes{0, 0, 7, 7, 0});
    double back = 0;
    copy.ReadAs<float>(2, &back, 1);
    CHECK(back == value);
    if (other != kDevice) CHECK(copy.Host(kRead).as<float>()[2] == 0.5F);
  }
  CHECK(GetStats(-1, kManaged).peak_held_bytes <= 32 * kMiB);
}

TEST_CASE("freed pinned memory waits for its copy", "[gpu]") {
  const Stream stream;
  Buffer device(16 * kMiB);
  for (int i = 1; i <= 8; ++i) {
    Buffer host(kMiB, i % 2 == 0 ? kPinned : kManaged);
    std::memset(host.Host(kWrite).data(), i, kMiB);
    device.View(i * kMiB, kMiB).CopyFrom(host, stream);
  }
  for (int i = 1; i <= 8; ++i) {
    CHECK((Contents(device.View(i * kMiB, kMiB)) == Bytes(kMiB, i)));
  }
}

TEST_CASE("mirrors spill and come back", "[gpu]") {
  CuMemoryAllocator allocator(Limited(
      8 * kMiB, GENERATE(Source::kSegments, Source::kMapped, Source::kDirect)));
  const Stream streams[] = {Stream(allocator), Stream(allocator)};
  std::vector<MirroredBuffer> buffers;
  buffers.reserve(16);
  for (int i = 0; i < 16; ++i) {
    buffers.emplace_back(allocator, 2 * kMiB, MirrorOptions{-1, i % 2 == 0});
  }
  buffers[0].UseZeroCopy();
  Bytes expected(2 * kMiB);
  for (int round = 1; round <= 3; ++round) {
    const Stream& stream = streams[round % 2];
    for (MirroredBuffer& buffer : buffers) {
      const Lease lease = buffer.Device(kReadWrite, stream);
      REQUIRE(cudaMemsetAsync(lease.as<char>() + round * kKiB, round, kKiB,
                              stream.handle()) == cudaSuccess);
    }
    std::memset(&expected[round * kKiB], round, kKiB);
    if (round == 2) buffers[0].Promote(stream);
  }
  const int last = Context::FromCriteria({}, allocator).devices().back();
  buffers.back().MoveTo(last);
  for (MirroredBuffer& buffer : buffers) {
    CHECK(std::memcmp(buffer.Host(kRead).data(), expected.data(), 2 * kMiB) ==
          0);
  }
  CHECK(buffers[1].state().spills == 3);
  CHECK(cudaGetLastError() == cudaSuccess);
}

}  // namespace
}  // namespace cucache
