#pragma once

#include <cstddef>
#include <iosfwd>
#include <utility>
#include <vector>

#include "cucache/matrix/common.h"

namespace cucache {

inline namespace CUCACHE_RELEASE {
template <class Real>
class CUCACHE_C_API CuMatrixBase;
}
template <class Real>
class CuSubVector;

// The operations of a vector of float or double, whoever owns its memory.
// Wherever beta is 0, the old contents are not read.
template <class Real>
class CUCACHE_API CuVectorBase {
 public:
  CuVectorBase& operator=(const CuVectorBase&) = delete;

  MatrixIndexT Dim() const { return dim_; }
  Real* Data() { return location_.As<Real>(); }
  const Real* Data() const { return location_.As<Real>(); }
  const Placement& placement() const { return location_.placement; }

  CuSubVector<Real> Range(MatrixIndexT origin, MatrixIndexT length) const {
    return {*this, origin, length};
  }
  CuValue<Real> operator()(MatrixIndexT i) {
    return {Range(i, 1).Data(), placement()};
  }
  Real operator()(MatrixIndexT i) const { return Range(i, 1)(0); }

  // Copies. None resizes this vector.
  template <class OtherReal>
  void CopyFromVec(const CuVectorBase<OtherReal>& src);
  // The rows of `mat`, end to end.
  void CopyRowsFromMat(const CuMatrixBase<Real>& mat);
  void CopyColFromMat(const CuMatrixBase<Real>& mat, MatrixIndexT col);
  // `src` may be reused as soon as these return.
  void CopyFromHost(const Real* src);
  void CopyFromVec(const std::vector<Real>& src);
  void CopyToHost(Real* dst) const;
  void CopyToVec(std::vector<Real>* dst) const;  // Resizes `*dst`.

  void SetZero() { Set(0); }
  void Set(Real value);
  void SetRandn();
  void SetRandUniform();

  void Add(Real value);
  void Scale(Real value);
  void MulElements(const CuVectorBase& v);
  void DivElements(const CuVectorBase& v);
  void InvertElements();
  void ApplyPow(Real power);
  void ApplyExp();
  void ApplyLog();
  // Asking how many elements changed waits for the device.
  void ApplyFloor(Real floor_val, MatrixIndexT* floored_count = nullptr);
  void ApplyCeiling(Real ceiling_val, MatrixIndexT* ceiled_count = nullptr);
  void ApplySoftMax();
  void ApplyLogSoftMax();

  // Each sets *this to beta * *this + alpha * X, where X is:
  // vec
  template <class OtherReal>
  void AddVec(Real alpha, const CuVectorBase<OtherReal>& vec, Real beta = 1);
  // v times r, element by element
  void AddVecVec(Real alpha, const CuVectorBase& v, const CuVectorBase& r,
                 Real beta);
  // the sum of the rows of mat
  void AddRowSumMat(Real alpha, const CuMatrixBase<Real>& mat, Real beta = 1);
  // the sum of its columns
  void AddColSumMat(Real alpha, const CuMatrixBase<Real>& mat, Real beta = 1);
  // op(m) v, neither of which may overlap *this
  void AddMatVec(Real alpha, const CuMatrixBase<Real>& m,
                 MatrixTransposeType trans, const CuVectorBase& v, Real beta);
  // the diagonal of op(m) op(m)^T
  void AddDiagMat2(Real alpha, const CuMatrixBase<Real>& m,
                   MatrixTransposeType trans, Real beta);
  // the diagonal of op(m) op(n)
  void AddDiagMatMat(Real alpha, const CuMatrixBase<Real>& m,
                     MatrixTransposeType trans_m, const CuMatrixBase<Real>& n,
                     MatrixTransposeType trans_n, Real beta = 1);

  // Max and Min give NaN if an element is, and an infinity if there is none.
  Real Sum() const;
  Real Max() const;
  Real Min() const;

  void Write(std::ostream& out, bool binary) const;

  // Lets it be named among a temporary's dependencies.
  friend void AddDependencies(const CuVectorBase& self, Dependencies& out) {
    detail::AddLocation(self.location_, out);
  }

 protected:
  CuVectorBase() = default;
  CuVectorBase(const detail::Location& location, MatrixIndexT dim)
      : location_(location), dim_(dim) {}
  CuVectorBase(const CuVectorBase&) = default;
  ~CuVectorBase() = default;

  void SwapBase(CuVectorBase* other) noexcept {
    std::swap(location_, other->location_);
    std::swap(dim_, other->dim_);
  }

  detail::Location location_;
  MatrixIndexT dim_ = 0;

 private:
  friend class CuSubVector<Real>;
};

// A view, which owns nothing and has its parent's placement. As in Kaldi, a
// view of a const object can be written to.
template <class Real>
class CuSubVector : public CuVectorBase<Real> {
 public:
  CuSubVector(const CuVectorBase<Real>& vector, MatrixIndexT origin,
              MatrixIndexT length)
      : CuVectorBase<Real>(vector.location_.Plus(sizeof(Real) * origin),
                           length) {
    detail::CheckRange("element", origin, length, vector.Dim());
  }
  CuSubVector(const CuMatrixBase<Real>& matrix, MatrixIndexT row)
      : CuVectorBase<Real>(matrix.At(row, 0), matrix.NumCols()) {
    detail::CheckRange("row", row, 1, matrix.NumRows());
  }
  // Over device memory that is used on `placement`'s stream.
  CuSubVector(const Real* data, MatrixIndexT length,
              const Placement& placement = {})
      : CuVectorBase<Real>({placement, reinterpret_cast<std::uintptr_t>(data)},
                           detail::CheckedDim(length)) {}
  CuSubVector(const CuSubVector&) = default;
};

// A vector that owns a block from Malloc. It is copied, moved and resized as a
// CuMatrix is.
template <class Real>
class CUCACHE_API CuVector : public CuVectorBase<Real> {
 public:
  CuVector() = default;
  explicit CuVector(const Placement& placement)
      : CuVectorBase<Real>({placement}, 0) {}
  explicit CuVector(MatrixIndexT dim, MatrixResizeType resize_type = kSetZero)
      : CuVector(Placement(), dim, resize_type) {}
  CuVector(const Placement& placement, MatrixIndexT dim,
           MatrixResizeType resize_type = kSetZero)
      : CuVector(placement) {
    this->location_.Allocate(sizeof(Real) * detail::CheckedDim(dim));
    this->dim_ = dim;
    if (resize_type != kUndefined) this->SetZero();
  }
  // NOLINTNEXTLINE(google-explicit-constructor)
  CuVector(const CuVectorBase<Real>& src)
      : CuVector(src.placement(), src.Dim(), kUndefined) {
    this->CopyFromVec(src);
  }
  template <class OtherReal>
  explicit CuVector(const CuVectorBase<OtherReal>& src)
      : CuVector(src.placement(), src.Dim(), kUndefined) {
    this->CopyFromVec(src);
  }
  CuVector(const CuVector& src)
      : CuVector(static_cast<const CuVectorBase<Real>&>(src)) {}
  CuVector(CuVector&& src) noexcept : CuVector(src.placement()) { Swap(&src); }
  ~CuVector() { this->location_.Free(); }

  CuVector& operator=(const CuVectorBase<Real>& src);
  CuVector& operator=(const CuVector& src) {
    if (this != &src) *this = static_cast<const CuVectorBase<Real>&>(src);
    return *this;
  }
  CuVector& operator=(CuVector&& src) noexcept {
    CuVector(std::move(src)).Swap(this);
    return *this;
  }

  void Resize(MatrixIndexT dim, MatrixResizeType resize_type = kSetZero);
  void Swap(CuVector* other) noexcept { this->SwapBase(other); }
  void Read(std::istream& in, bool binary);
};

// The dot product.
template <class Real, class OtherReal>
CUCACHE_API Real VecVec(const CuVectorBase<Real>& a,
                        const CuVectorBase<OtherReal>& b);

template <class Real>
bool SameDim(const CuVectorBase<Real>& a, const CuVectorBase<Real>& b) {
  return a.Dim() == b.Dim();
}

template <class Real>
std::ostream& operator<<(std::ostream& out, const CuVectorBase<Real>& vector) {
  vector.Write(out, false);
  return out;
}

}  // namespace cucache
