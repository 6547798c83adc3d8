// Buffers that are still busy when they are destroyed after main, and after
// CUDA. The test passes if nothing is written but the report of no live block.
#include <cstring>
#include <optional>

#include "cucache/buffer.h"
#include "cucache/context.h"

namespace {

// Constructed before CUDA starts, so destroyed after it ends.
std::optional<cucache::Context> context;
cucache::Buffer buffer;
std::optional<cucache::MirroredBuffer> pinned;
std::optional<cucache::MirroredBuffer> pageable;
cucache::Lease lease;

}  // namespace

int main() {
  using cucache::Access;
  const cucache::Stream& stream =
      context.emplace(cucache::Context::FromCurrentDevice()).stream();
  buffer = cucache::Buffer(1000);
  buffer.Write(0, "text", 4, stream);
  for (cucache::MirroredBuffer* mirrored :
       {&pinned.emplace(1000),
        &pageable.emplace(1000, cucache::MirrorOptions{-1, false})}) {
    std::memset(mirrored->Host(Access::kWrite).data(), 1, 1000);
    mirrored->Prefetch(stream);
  }
  lease = pinned->Device(Access::kReadWrite);

  static cucache::MirroredBuffer destroyed_before_cuda(1000);
  destroyed_before_cuda.Prefetch(stream);
}
