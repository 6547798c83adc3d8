#include "cucache/matrix/cu_vector.h"

#include <type_traits>

#include "api/shapes.h"
#include "compute/algorithms.h"
#include "compute/products.h"
#include "io/kaldi_format.h"

namespace cucache {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

// Most operations are a matrix's, on one row.
template <class Real>
CuSubMatrix<Real> AsRow(const CuVectorBase<Real>& v) {
  return {v.Data(), 1, v.Dim(), v.Dim(), v.placement()};
}

// How many elements lie above `bound`, or with `sign` -1, below it. In double,
// because a float cannot count past 2^24.
template <class Real>
MatrixIndexT CountBeyond(const CuVectorBase<Real>& v, Real bound, double sign) {
  CuVector<double> excess(v);
  excess.Add(-bound);
  excess.Scale(sign);
  AsRow(excess).ApplyHeaviside();
  return static_cast<MatrixIndexT>(excess.Sum());
}

}  // namespace

template <class Real>
template <class OtherReal>
void CuVectorBase<Real>::CopyFromVec(const CuVectorBase<OtherReal>& src) {
  RequireSame("CopyFromVec", {*this, src});
  AsRow(*this).CopyFromMat(AsRow(src));
}

template <class Real>
void CuVectorBase<Real>::CopyRowsFromMat(const CuMatrixBase<Real>& mat) {
  const Shape shape(mat);
  Require(Dim() == shape.rows * shape.cols, "CopyRowsFromMat", {*this, mat});
  CuSubMatrix<Real>(Data(), mat.NumRows(), mat.NumCols(), mat.NumCols(),
                    placement())
      .CopyFromMat(mat);
}

template <class Real>
void CuVectorBase<Real>::CopyColFromMat(const CuMatrixBase<Real>& mat,
                                        MatrixIndexT col) {
  Require(Dim() == mat.NumRows(), "CopyColFromMat", {*this, mat});
  CuSubMatrix<Real>(Data(), Dim(), 1, 1, placement())
      .CopyFromMat(mat.ColRange(col, 1));
}

template <class Real>
void CuVectorBase<Real>::CopyFromHost(const Real* src) {
  AsRow(*this).CopyFromHost(src, Dim());
}

template <class Real>
void CuVectorBase<Real>::CopyFromVec(const std::vector<Real>& src) {
  RequireSame("CopyFromVec", {*this, Shape(CheckedDim(src.size()))});
  CopyFromHost(src.data());
}

template <class Real>
void CuVectorBase<Real>::CopyToHost(Real* dst) const {
  AsRow(*this).CopyToHost(dst, Dim());
}

template <class Real>
void CuVectorBase<Real>::CopyToVec(std::vector<Real>* dst) const {
  dst->resize(Dim());
  CopyToHost(dst->data());
}

template <class Real>
void CuVectorBase<Real>::Set(Real value) {
  AsRow(*this).Set(value);
}

template <class Real>
void CuVectorBase<Real>::SetRandn() {
  AsRow(*this).SetRandn();
}

template <class Real>
void CuVectorBase<Real>::SetRandUniform() {
  AsRow(*this).SetRandUniform();
}

template <class Real>
void CuVectorBase<Real>::Add(Real value) {
  AsRow(*this).Add(value);
}

template <class Real>
void CuVectorBase<Real>::Scale(Real value) {
  AsRow(*this).Scale(value);
}

template <class Real>
void CuVectorBase<Real>::MulElements(const CuVectorBase& v) {
  RequireSame("MulElements", {*this, v});
  AsRow(*this).MulElements(AsRow(v));
}

template <class Real>
void CuVectorBase<Real>::DivElements(const CuVectorBase& v) {
  RequireSame("DivElements", {*this, v});
  AsRow(*this).DivElements(AsRow(v));
}

template <class Real>
void CuVectorBase<Real>::InvertElements() {
  AsRow(*this).InvertElements();
}

template <class Real>
void CuVectorBase<Real>::ApplyPow(Real power) {
  AsRow(*this).ApplyPow(power);
}

template <class Real>
void CuVectorBase<Real>::ApplyExp() {
  AsRow(*this).ApplyExp();
}

template <class Real>
void CuVectorBase<Real>::ApplyLog() {
  AsRow(*this).ApplyLog();
}

template <class Real>
void CuVectorBase<Real>::ApplyFloor(Real floor_val,
                                    MatrixIndexT* floored_count) {
  if (floored_count) *floored_count = CountBeyond(*this, floor_val, -1);
  AsRow(*this).ApplyFloor(floor_val);
}

template <class Real>
void CuVectorBase<Real>::ApplyCeiling(Real ceiling_val,
                                      MatrixIndexT* ceiled_count) {
  if (ceiled_count) *ceiled_count = CountBeyond(*this, ceiling_val, 1);
  AsRow(*this).ApplyCeiling(ceiling_val);
}

template <class Real>
void CuVectorBase<Real>::ApplySoftMax() {
  AsRow(*this).ApplySoftMaxPerRow();
}

template <class Real>
void CuVectorBase<Real>::ApplyLogSoftMax() {
  AsRow(*this).ApplyLogSoftMaxPerRow();
}

template <class Real>
template <class OtherReal>
void CuVectorBase<Real>::AddVec(Real alpha, const CuVectorBase<OtherReal>& vec,
                                Real beta) {
  RequireSame("AddVec", {*this, vec});
  if constexpr (std::is_same_v<Real, OtherReal>) {
    AddScaled("AddVec", RowOf(*this), alpha, RowOf(vec), beta);
  } else {
    AddVec(alpha, CuVector<Real>(vec), beta);
  }
}

template <class Real>
void CuVectorBase<Real>::AddVecVec(Real alpha, const CuVectorBase& v,
                                   const CuVectorBase& r, Real beta) {
  RequireSame("AddVecVec", {*this, v, r});
  AddProducts("AddVecVec", RowOf(*this), alpha, RowOf(v), RowOf(r), beta);
}

template <class Real>
void CuVectorBase<Real>::AddRowSumMat(Real alpha, const CuMatrixBase<Real>& mat,
                                      Real beta) {
  Require(Dim() == mat.NumCols(), "AddRowSumMat", {*this, mat});
  if (Dim() == 0) return;
  Operation op("AddRowSumMat", placement());
  SumColumns<SumFold>(op, RowOf(*this), ViewOf(mat), ViewOf(mat),
                      {alpha, beta});
}

template <class Real>
void CuVectorBase<Real>::AddColSumMat(Real alpha, const CuMatrixBase<Real>& mat,
                                      Real beta) {
  Require(Dim() == mat.NumRows(), "AddColSumMat", {*this, mat});
  if (Dim() == 0) return;
  Operation op("AddColSumMat", placement());
  FoldRows<SumFold>(op, RowOf(*this), ViewOf(mat), ViewOf(mat), {alpha, beta});
}

template <class Real>
void CuVectorBase<Real>::AddMatVec(Real alpha, const CuMatrixBase<Real>& m,
                                   MatrixTransposeType trans,
                                   const CuVectorBase& v, Real beta) {
  const Shape left(m, trans);
  Require(left.rows == Dim() && left.cols == v.Dim(), "AddMatVec",
          {*this, left, v});
  MatVec(alpha, ViewOf(m), left.transposed, RowOf(v), beta, RowOf(*this));
}

template <class Real>
void CuVectorBase<Real>::AddDiagMat2(Real alpha, const CuMatrixBase<Real>& m,
                                     MatrixTransposeType trans, Real beta) {
  const Shape left(m, trans);
  Require(left.rows == Dim(), "AddDiagMat2", {*this, left});
  AddDiagMatMat(alpha, m, trans, m, left.transposed ? kNoTrans : kTrans, beta);
}

template <class Real>
void CuVectorBase<Real>::AddDiagMatMat(Real alpha, const CuMatrixBase<Real>& m,
                                       MatrixTransposeType trans_m,
                                       const CuMatrixBase<Real>& n,
                                       MatrixTransposeType trans_n, Real beta) {
  const Shape left(m, trans_m);
  const Shape right(n, trans_n);
  Require(left.rows == Dim() && left.cols == right.rows && right.cols == Dim(),
          "AddDiagMatMat", {*this, left, right});
  if (Dim() == 0) return;
  Operation op("AddDiagMatMat", placement());
  // The factors of each term must lie at the same place in their matrices.
  const View<Real> other =
      trans_m == trans_n ? Transposed(op, ViewOf(n)) : ViewOf(n);
  if (left.transposed) {
    SumColumns<DotFold>(op, RowOf(*this), ViewOf(m), other, {alpha, beta});
  } else {
    FoldRows<DotFold>(op, RowOf(*this), ViewOf(m), other, {alpha, beta});
  }
}

template <class Real>
Real CuVectorBase<Real>::Sum() const {
  return AsRow(*this).Sum();
}

template <class Real>
Real CuVectorBase<Real>::Max() const {
  return AsRow(*this).Max();
}

template <class Real>
Real CuVectorBase<Real>::Min() const {
  return AsRow(*this).Min();
}

template <class Real>
void CuVectorBase<Real>::Write(std::ostream& out, bool binary) const {
  HostMatrix<Real> host{1, Dim(), {}};
  CopyToVec(&host.values);
  WriteKaldi(out, binary, Object::kVector, host);
}

template <class Real, class OtherReal>
Real VecVec(const CuVectorBase<Real>& a, const CuVectorBase<OtherReal>& b) {
  RequireSame("VecVec", {a, b});
  if constexpr (std::is_same_v<Real, OtherReal>) {
    return TraceMatMat(AsRow(a), AsRow(b), kTrans);
  } else {
    return VecVec(a, CuVector<Real>(b));
  }
}

template class CuVectorBase<float>;
template class CuVectorBase<double>;

#define CUCACHE_INSTANTIATE_VECTOR(Real, Other)                              \
  template void CuVectorBase<Real>::CopyFromVec(const CuVectorBase<Other>&); \
  template void CuVectorBase<Real>::AddVec(Real, const CuVectorBase<Other>&, \
                                           Real);                            \
  template Real VecVec(const CuVectorBase<Real>&, const CuVectorBase<Other>&)
CUCACHE_INSTANTIATE_VECTOR(float, float);
CUCACHE_INSTANTIATE_VECTOR(float, double);
CUCACHE_INSTANTIATE_VECTOR(double, float);
CUCACHE_INSTANTIATE_VECTOR(double, double);

}  // namespace cucache
