// What CuMatrix and CuVector add to their bases: changes of size.
#include <algorithm>

#include "cucache/matrix/cu_matrix.h"
#include "cucache/matrix/cu_vector.h"
#include "io/kaldi_format.h"

namespace cucache {

template <class Real>
CuMatrix<Real>& CuMatrix<Real>::operator=(const CuMatrixBase<Real>& src) {
  if (SameDim(*this, src)) {
    this->CopyFromMat(src);
    return *this;
  }
  CuMatrix copy(this->placement(), src.NumRows(), src.NumCols(), kUndefined);
  copy.CopyFromMat(src);
  Swap(&copy);
  return *this;
}

template <class Real>
void CuMatrix<Real>::Resize(MatrixIndexT rows, MatrixIndexT cols,
                            MatrixResizeType resize_type,
                            MatrixStrideType stride_type) {
  detail::CheckShape(rows, cols);
  if (rows == this->NumRows() && cols == this->NumCols() &&
      (stride_type == kDefaultStride || this->Stride() == cols)) {
    if (resize_type == kSetZero) this->SetZero();
    return;
  }
  if (resize_type != kCopyData) CuMatrix(this->placement()).Swap(this);
  CuMatrix resized(this->placement(), rows, cols, resize_type, stride_type);
  if (resize_type == kCopyData) {
    rows = std::min(rows, this->NumRows());
    cols = std::min(cols, this->NumCols());
    resized.Range(0, rows, 0, cols).CopyFromMat(this->Range(0, rows, 0, cols));
  }
  Swap(&resized);
}

template <class Real>
void CuMatrix<Real>::Read(std::istream& in, bool binary) {
  const auto host =
      detail::ReadKaldi<Real>(in, binary, detail::Object::kMatrix);
  CuMatrix fresh(this->placement(), host.rows, host.cols, kUndefined);
  fresh.CopyFromHost(host.values.data(), host.cols);
  Swap(&fresh);
}

template <class Real>
CuVector<Real>& CuVector<Real>::operator=(const CuVectorBase<Real>& src) {
  if (SameDim(*this, src)) {
    this->CopyFromVec(src);
    return *this;
  }
  CuVector copy(this->placement(), src.Dim(), kUndefined);
  copy.CopyFromVec(src);
  Swap(&copy);
  return *this;
}

template <class Real>
void CuVector<Real>::Resize(MatrixIndexT dim, MatrixResizeType resize_type) {
  if (detail::CheckedDim(dim) == this->Dim()) {
    if (resize_type == kSetZero) this->SetZero();
    return;
  }
  if (resize_type != kCopyData) CuVector(this->placement()).Swap(this);
  CuVector resized(this->placement(), dim, resize_type);
  if (resize_type == kCopyData) {
    dim = std::min(dim, this->Dim());
    resized.Range(0, dim).CopyFromVec(this->Range(0, dim));
  }
  Swap(&resized);
}

template <class Real>
void CuVector<Real>::Read(std::istream& in, bool binary) {
  const auto host =
      detail::ReadKaldi<Real>(in, binary, detail::Object::kVector);
  CuVector fresh(this->placement(), host.cols, kUndefined);
  fresh.CopyFromVec(host.values);
  Swap(&fresh);
}

template class CuMatrix<float>;
template class CuMatrix<double>;
template class CuVector<float>;
template class CuVector<double>;

}  // namespace cucache
