#include "compute/view.h"

namespace cucache::detail {
namespace {

std::uintptr_t Start(const Region& region) {
  return reinterpret_cast<std::uintptr_t>(region.data);
}

// Whether [begin, end) meets any row of `region`.
bool Meets(const Region& region, std::uintptr_t begin, std::uintptr_t end) {
  // Only the first row that ends after `begin` can.
  const std::uintptr_t first_end = Start(region) + region.row_bytes;
  if (begin < first_end) return Start(region) < end;
  if (region.rows == 1) return false;
  const std::size_t row = (begin - first_end) / region.pitch + 1;
  return row < region.rows && Start(region) + row * region.pitch < end;
}

}  // namespace

bool Overlap(const Region& a, const Region& b) {
  if (Start(b) < Start(a)) return Overlap(b, a);
  if (a.rows == 0 || a.row_bytes == 0 || b.row_bytes == 0) return false;
  const std::uintptr_t a_end = Start(a) + (a.rows - 1) * a.pitch + a.row_bytes;
  std::uintptr_t row = Start(b);
  for (std::size_t r = 0; r < b.rows && row < a_end; ++r, row += b.pitch) {
    if (Meets(a, row, row + b.row_bytes)) return true;
    // At one pitch, every later row falls in the same gap as the first.
    if (a.pitch == b.pitch) break;
  }
  return false;
}

}  // namespace cucache::detail
