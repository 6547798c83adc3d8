// Bytes between the host and a device.
#include <algorithm>
#include <cstring>
#include <memory>

#include "compute/operation.h"

namespace cucache::detail {
namespace {

// A large upload goes in pieces, so that the first piece's pinned block can
// serve a later one.
constexpr std::size_t kStageBytes = std::size_t{8} << 20;
constexpr std::size_t kMaxPitch = INT32_MAX;  // cudaMemcpy2D's.

template <class Byte>
struct Pitched {
  Byte* data;
  std::size_t pitch;

  Pitched From(std::size_t row, std::size_t byte = 0) const {
    return {data + row * pitch + byte, pitch};
  }
};
using Target = Pitched<char>;
using Origin = Pitched<const char>;

bool Empty(const Region& region) {
  return region.rows == 0 || region.row_bytes == 0;
}

void CopyOnHost(Target to, Origin from, std::size_t width, std::size_t rows) {
  for (std::size_t r = 0; r < rows; ++r) {
    std::memmove(to.From(r).data, from.From(r).data, width);
  }
}

void Copy(const Operation& op, Target to, Origin from, std::size_t width,
          std::size_t rows) {
  if (op.on_host()) return CopyOnHost(to, from, width, rows);
  Driver& driver = op.driver();
  if (rows > 1 && std::max(to.pitch, from.pitch) <= kMaxPitch) {
    return driver.Check(driver.Copy2D(op.device(), to.data, to.pitch, from.data,
                                      from.pitch, width, rows, op.stream()),
                        "copy a matrix");
  }
  for (std::size_t r = 0; r < rows; ++r) {
    driver.Check(driver.Copy(op.device(), to.From(r).data, from.From(r).data,
                             width, op.stream()),
                 "copy a row");
  }
}

// A queued copy reads its source later, so it is given a pinned one of its own.
// The allocator reuses that only once the copy is done; nobody waits.
void Stage(const Operation& op, const Placement& home, Target to, Origin from,
           std::size_t width, std::size_t rows) {
  const auto free = [&home](char* block) { home.Free(block); };
  const std::unique_ptr<char, decltype(free)> pinned(
      static_cast<char*>(
          home.Allocate(width * rows, 1, nullptr, MemoryKind::kPinned)),
      free);
  CopyOnHost({pinned.get(), width}, from, width, rows);
  Copy(op, to, {pinned.get(), width}, width, rows);
}

}  // namespace

void Upload(const Region& to, const void* from, std::size_t pitch) {
  if (Empty(to)) return;
  const Operation op("CopyFromHost", to.placement);
  const Target target{static_cast<char*>(to.data), to.pitch};
  const Origin origin{static_cast<const char*>(from), pitch};
  if (op.on_host()) return CopyOnHost(target, origin, to.row_bytes, to.rows);

  const std::size_t width = std::min(to.row_bytes, kStageBytes);
  const std::size_t height = kStageBytes / width;
  for (std::size_t r = 0; r < to.rows; r += height) {
    for (std::size_t c = 0; c < to.row_bytes; c += width) {
      Stage(op, to.placement, target.From(r, c), origin.From(r, c),
            std::min(width, to.row_bytes - c), std::min(height, to.rows - r));
    }
  }
}

void Download(const Region& from, void* to, std::size_t pitch) {
  if (Empty(from)) return;
  const Operation op("CopyToHost", from.placement);
  Copy(op, {static_cast<char*>(to), pitch},
       {static_cast<const char*>(from.data), from.pitch}, from.row_bytes,
       from.rows);
  op.Wait();
}

void CopyBytes(const Region& to, const Region& from) {
  if (Empty(to) || to.data == from.data) return;
  Operation op("copy", to.placement);
  op.Use(from.placement);
  Copy(op, {static_cast<char*>(to.data), 0},
       {static_cast<const char*>(from.data), 0}, to.row_bytes, 1);
}

void ZeroBytes(const Region& to) {
  if (Empty(to)) return;
  const Operation op("SetZero", to.placement);
  op.driver().Check(
      op.driver().Fill(op.device(), to.data, 0, to.row_bytes, op.stream()),
      "zero an array");
  if (op.on_host()) op.Wait();
}

}  // namespace cucache::detail
