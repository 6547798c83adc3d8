#pragma once

#include <cstddef>
#include <iosfwd>
#include <utility>

#include "cucache/matrix/common.h"
#include "cucache/matrix/cu_array.h"
#include "cucache/matrix/cu_vector.h"

namespace cucache {

template <class Real>
class CuSubMatrix;

inline namespace CUCACHE_RELEASE {

// The operations of a row-major matrix of float or double, whoever owns its
// memory. Wherever beta is 0, the old contents are not read. Except in the two
// products an operand may overlap *this: it is read as it was before the call.
template <class Real>
class CUCACHE_C_API CuMatrixBase {
 public:
  CuMatrixBase& operator=(const CuMatrixBase&) = delete;

  MatrixIndexT NumRows() const { return dim_.rows; }
  MatrixIndexT NumCols() const { return dim_.cols; }
  MatrixIndexT Stride() const { return dim_.stride; }  // In elements.
  MatrixDim Dim() const { return dim_; }
  Real* Data() { return location_.As<Real>(); }
  const Real* Data() const { return location_.As<Real>(); }
  Real* RowData(MatrixIndexT r) { return Row(r).Data(); }
  const Real* RowData(MatrixIndexT r) const { return Row(r).Data(); }
  const Placement& placement() const { return location_.placement; }

  CuSubMatrix<Real> Range(MatrixIndexT row_offset, MatrixIndexT num_rows,
                          MatrixIndexT col_offset,
                          MatrixIndexT num_cols) const {
    return {*this, row_offset, num_rows, col_offset, num_cols};
  }
  CuSubMatrix<Real> RowRange(MatrixIndexT row_offset,
                             MatrixIndexT num_rows) const {
    return Range(row_offset, num_rows, 0, NumCols());
  }
  CuSubMatrix<Real> ColRange(MatrixIndexT col_offset,
                             MatrixIndexT num_cols) const {
    return Range(0, NumRows(), col_offset, num_cols);
  }
  CuSubVector<Real> Row(MatrixIndexT r) const { return {*this, r}; }
  CuValue<Real> operator()(MatrixIndexT r, MatrixIndexT c) {
    return {Range(r, 1, c, 1).Data(), placement()};
  }
  Real operator()(MatrixIndexT r, MatrixIndexT c) const {
    return Range(r, 1, c, 1)(0, 0);
  }

  // Copies. None resizes this matrix.
  template <class OtherReal>
  void CopyFromMat(const CuMatrixBase<OtherReal>& src,
                   MatrixTransposeType trans = kNoTrans);
  // `v` holds every row, end to end, or one row that all of them take.
  void CopyRowsFromVec(const CuVectorBase<Real>& v);
  void CopyColFromVec(const CuVectorBase<Real>& v, MatrixIndexT col);
  // Row r takes row indexes[r] of `src`, or zeros if that is negative. An index
  // past the end throws on the host. A GPU could not report it without a wait,
  // and fills that row with NaN.
  void CopyRows(const CuMatrixBase& src, const CuArray<MatrixIndexT>& indexes);
  // Strides are in elements. `src` may be reused as soon as the call returns.
  void CopyFromHost(const Real* src, MatrixIndexT stride);
  void CopyToHost(Real* dst, MatrixIndexT stride) const;

  void SetZero() { Set(0); }
  void Set(Real value);
  void SetRandn();
  void SetRandUniform();  // Strictly between 0 and 1.

  void Add(Real value);
  void Scale(Real value);
  void MulElements(const CuMatrixBase& a);
  void DivElements(const CuMatrixBase& a);
  void InvertElements();
  void MulColsVec(const CuVectorBase<Real>& scale);  // Column c by scale(c).
  void MulRowsVec(const CuVectorBase<Real>& scale);  // Row r by scale(r).
  void DivRowsVec(const CuVectorBase<Real>& div);

  // Each sets *this to a function of `src`.
  void Sigmoid(const CuMatrixBase& src);
  void Tanh(const CuMatrixBase& src);
  void Exp(const CuMatrixBase& src);
  void Log(const CuMatrixBase& src);
  void Pow(const CuMatrixBase& src, Real power);
  void Floor(const CuMatrixBase& src, Real floor_val);
  void Ceiling(const CuMatrixBase& src, Real ceiling_val);
  void Heaviside(const CuMatrixBase& src);  // 1 where src > 0, and else 0.
  void SoftMaxPerRow(const CuMatrixBase& src);
  void LogSoftMaxPerRow(const CuMatrixBase& src);

  void ApplyExp() { Exp(*this); }
  void ApplyLog() { Log(*this); }
  void ApplyPow(Real power) { Pow(*this, power); }
  void ApplyFloor(Real floor_val) { Floor(*this, floor_val); }
  void ApplyCeiling(Real ceiling_val) { Ceiling(*this, ceiling_val); }
  void ApplyHeaviside() { Heaviside(*this); }
  void ApplySoftMaxPerRow() { SoftMaxPerRow(*this); }
  void ApplyLogSoftMaxPerRow() { LogSoftMaxPerRow(*this); }

  // Each sets *this to the derivative at a function's input, given its output
  // `value` and the derivative `diff` there.
  void DiffSigmoid(const CuMatrixBase& value, const CuMatrixBase& diff);
  void DiffTanh(const CuMatrixBase& value, const CuMatrixBase& diff);
  void DiffSoftmaxPerRow(const CuMatrixBase& value, const CuMatrixBase& diff);
  void DiffLogSoftmaxPerRow(const CuMatrixBase& value,
                            const CuMatrixBase& diff);

  // Each sets *this to beta * *this + alpha * X, where beta is 1 if there is no
  // such argument, and X is:
  // op(a)
  void AddMat(Real alpha, const CuMatrixBase& a,
              MatrixTransposeType trans = kNoTrans);
  // `row` in every row
  void AddVecToRows(Real alpha, const CuVectorBase<Real>& row, Real beta = 1);
  // `col` in every column
  void AddVecToCols(Real alpha, const CuVectorBase<Real>& col, Real beta = 1);
  // what CopyRows would give
  void AddRows(Real alpha, const CuMatrixBase& src,
               const CuArray<MatrixIndexT>& indexes);
  // a times b, element by element
  void AddMatMatElements(Real alpha, const CuMatrixBase& a,
                         const CuMatrixBase& b, Real beta);
  // the product op(a) op(b)
  void AddMatMat(Real alpha, const CuMatrixBase& a, MatrixTransposeType trans_a,
                 const CuMatrixBase& b, MatrixTransposeType trans_b, Real beta);
  // the product x y^T
  void AddVecVec(Real alpha, const CuVectorBase<Real>& x,
                 const CuVectorBase<Real>& y);

  // Max and Min give NaN if an element is, and an infinity if there is none.
  Real Sum() const;
  Real Max() const;
  Real Min() const;
  Real FrobeniusNorm() const;

  void Write(std::ostream& out, bool binary) const;

  // Lets it be named among a temporary's dependencies.
  friend void AddDependencies(const CuMatrixBase& self, Dependencies& out) {
    detail::AddLocation(self.location_, out);
  }

 protected:
  CuMatrixBase() = default;
  CuMatrixBase(const detail::Location& location, MatrixDim dim)
      : location_(location), dim_(dim) {}
  CuMatrixBase(const CuMatrixBase&) = default;
  ~CuMatrixBase() = default;

  void SwapBase(CuMatrixBase* other) noexcept {
    std::swap(location_, other->location_);
    std::swap(dim_, other->dim_);
  }

  detail::Location location_;
  MatrixDim dim_{};

 private:
  friend class CuSubMatrix<Real>;
  friend class CuSubVector<Real>;

  detail::Location At(std::size_t r, std::size_t c) const {
    return location_.Plus((r * Stride() + c) * sizeof(Real));
  }
};

}  // namespace CUCACHE_RELEASE

// A view, which owns nothing and has its parent's placement. As in Kaldi, a
// view of a const matrix can be written to.
template <class Real>
class CuSubMatrix : public CuMatrixBase<Real> {
 public:
  CuSubMatrix(const CuMatrixBase<Real>& matrix, MatrixIndexT row_offset,
              MatrixIndexT num_rows, MatrixIndexT col_offset,
              MatrixIndexT num_cols)
      : CuMatrixBase<Real>(matrix.At(row_offset, col_offset),
                           {num_rows, num_cols, matrix.Stride()}) {
    detail::CheckRange("row", row_offset, num_rows, matrix.NumRows());
    detail::CheckRange("column", col_offset, num_cols, matrix.NumCols());
  }
  // Over device memory that is used on `placement`'s stream.
  CuSubMatrix(const Real* data, MatrixIndexT num_rows, MatrixIndexT num_cols,
              MatrixIndexT stride, const Placement& placement = {})
      : CuMatrixBase<Real>({placement, reinterpret_cast<std::uintptr_t>(data)},
                           {num_rows, num_cols, stride}) {
    if (num_rows < 0 || num_cols < 0 || stride < num_cols) {
      detail::ThrowBadShape(num_rows, num_cols, stride);
    }
  }
  CuSubMatrix(const CuSubMatrix&) = default;
};

// A matrix that owns a block from MallocPitch. A copy has the placement of its
// source, and a move or a Swap carries the placement along. Resize, Read and
// copy assignment keep it.
template <class Real>
class CUCACHE_API CuMatrix : public CuMatrixBase<Real> {
 public:
  CuMatrix() = default;
  explicit CuMatrix(const Placement& placement)
      : CuMatrixBase<Real>({placement}, {}) {}
  CuMatrix(MatrixIndexT rows, MatrixIndexT cols,
           MatrixResizeType resize_type = kSetZero,
           MatrixStrideType stride_type = kDefaultStride)
      : CuMatrix(Placement(), rows, cols, resize_type, stride_type) {}
  CuMatrix(const Placement& placement, MatrixIndexT rows, MatrixIndexT cols,
           MatrixResizeType resize_type = kSetZero,
           MatrixStrideType stride_type = kDefaultStride)
      : CuMatrix(placement) {
    detail::CheckShape(rows, cols);
    const std::size_t row_bytes = sizeof(Real) * cols;
    std::size_t pitch = row_bytes;
    if (stride_type == kDefaultStride) {
      this->location_.Allocate(row_bytes, rows, &pitch);
    } else {
      this->location_.Allocate(detail::MatrixBytes(pitch, rows));
    }
    this->dim_ = {rows, cols, static_cast<MatrixIndexT>(pitch / sizeof(Real))};
    if (resize_type != kUndefined) this->SetZero();
  }
  template <class OtherReal>
  explicit CuMatrix(const CuMatrixBase<OtherReal>& src,
                    MatrixTransposeType trans = kNoTrans)
      : CuMatrix(src.placement(),
                 trans == kTrans ? src.NumCols() : src.NumRows(),
                 trans == kTrans ? src.NumRows() : src.NumCols(), kUndefined) {
    this->CopyFromMat(src, trans);
  }
  CuMatrix(const CuMatrix& src) : CuMatrix(src, kNoTrans) {}
  CuMatrix(CuMatrix&& src) noexcept : CuMatrix(src.placement()) { Swap(&src); }
  ~CuMatrix() { this->location_.Free(); }

  // `src` may be a view of this matrix.
  CuMatrix& operator=(const CuMatrixBase<Real>& src);
  CuMatrix& operator=(const CuMatrix& src) {
    if (this != &src) *this = static_cast<const CuMatrixBase<Real>&>(src);
    return *this;
  }
  CuMatrix& operator=(CuMatrix&& src) noexcept {
    CuMatrix(std::move(src)).Swap(this);
    return *this;
  }

  // Except with kCopyData the old block is freed first, so that the two need
  // not fit together: if the new one cannot be had, the matrix is left 0 x 0.
  void Resize(MatrixIndexT rows, MatrixIndexT cols,
              MatrixResizeType resize_type = kSetZero,
              MatrixStrideType stride_type = kDefaultStride);
  void Swap(CuMatrix* other) noexcept { this->SwapBase(other); }
  void Transpose() { CuMatrix(*this, kTrans).Swap(this); }

  // Kaldi's text format, or any of its binary ones: float, double, compressed.
  void Read(std::istream& in, bool binary);
};

// The trace of a op(b).
template <class Real>
CUCACHE_API Real TraceMatMat(const CuMatrixBase<Real>& a,
                             const CuMatrixBase<Real>& b,
                             MatrixTransposeType trans = kNoTrans);

template <class Real>
bool SameDim(const CuMatrixBase<Real>& a, const CuMatrixBase<Real>& b) {
  return a.NumRows() == b.NumRows() && a.NumCols() == b.NumCols();
}

template <class Real>
std::ostream& operator<<(std::ostream& out, const CuMatrixBase<Real>& matrix) {
  matrix.Write(out, false);
  return out;
}

}  // namespace cucache
