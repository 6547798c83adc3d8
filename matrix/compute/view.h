// An operand as the code below the public classes sees it.
#pragma once

#include <cstdint>
#include <utility>

#include "cucache/matrix/cu_matrix.h"
#include "kernels/grid.h"

namespace cucache::detail {

template <class T>
struct View {
  Placement placement;
  T* data = nullptr;
  Index rows = 0;
  Index cols = 0;
  Index stride = 0;

  bool empty() const { return rows == 0 || cols == 0; }
  bool contiguous() const { return rows <= 1 || stride == cols; }
  Rows<T> writable() const { return {data, stride}; }
  Rows<const T> readable() const { return {data, stride}; }

  // The next two need a contiguous view.
  View Reshaped(Index new_rows, Index new_cols) const {
    return {placement, data, new_rows, new_cols, new_cols};
  }
  View Flat() const { return Reshaped(1, rows * cols); }
};

template <class Real>
View<Real> ViewOf(const CuMatrixBase<Real>& m) {
  return {m.placement(), const_cast<Real*>(m.Data()), m.NumRows(), m.NumCols(),
          m.Stride()};
}
template <class Real>
View<Real> RowOf(const CuVectorBase<Real>& v) {
  return {v.placement(), const_cast<Real*>(v.Data()), 1, v.Dim(), v.Dim()};
}
template <class Real>
View<Real> ColumnOf(const CuVectorBase<Real>& v) {
  return RowOf(v).Reshaped(v.Dim(), 1);
}

template <class T>
Region RegionOf(const View<T>& view) {
  return {view.placement, view.data, sizeof(T) * view.cols,
          static_cast<std::size_t>(view.rows), sizeof(T) * view.stride};
}

// Whether they share a byte. It is exact, so two column ranges of one matrix do
// not overlap although they interleave.
bool Overlap(const Region& a, const Region& b);

template <class T, class U>
bool Overlap(const View<T>& a, const View<U>& b) {
  return Overlap(RegionOf(a), RegionOf(b));
}

// Whether each element of one is the same element of the other.
template <class T, class U>
bool Same(const View<T>& a, const View<U>& b) {
  return sizeof(T) == sizeof(U) && static_cast<void*>(a.data) == b.data &&
         a.rows == b.rows && a.cols == b.cols &&
         (a.rows <= 1 || a.stride == b.stride);
}

}  // namespace cucache::detail
