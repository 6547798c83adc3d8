// Checks that operands fit each other, in every kind of build.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "cucache/matrix/cu_matrix.h"

namespace cucache::detail {

// An operand's shape after any transposition. A vector's is its `cols`.
struct Shape {
  template <class Real>
  Shape(const CuMatrixBase<Real>& m,  // NOLINT(google-explicit-constructor)
        MatrixTransposeType trans = kNoTrans)
      : rows(trans == kTrans ? m.NumCols() : m.NumRows()),
        cols(trans == kTrans ? m.NumRows() : m.NumCols()),
        transposed(trans == kTrans) {}
  template <class Real>
  Shape(const CuVectorBase<Real>& v)  // NOLINT(google-explicit-constructor)
      : cols(v.Dim()) {}
  explicit Shape(MatrixIndexT dim) : cols(dim) {}

  std::int64_t rows = -1;  // -1 for a vector.
  std::int64_t cols;
  bool transposed = false;
};

[[noreturn]] void ThrowMismatch(const char* name,
                                std::initializer_list<Shape> operands);

// `operands` are those of the call, *this first, for the message.
inline void Require(bool fits, const char* name,
                    std::initializer_list<Shape> operands) {
  if (!fits) ThrowMismatch(name, operands);
}

inline void RequireSame(const char* name,
                        std::initializer_list<Shape> operands) {
  const Shape& first = *operands.begin();
  for (const Shape& other : operands) {
    Require(other.rows == first.rows && other.cols == first.cols, name,
            operands);
  }
}

}  // namespace cucache::detail
