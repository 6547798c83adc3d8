#include "cucache/matrix/cu_matrix.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "api/random.h"
#include "api/shapes.h"
#include "compute/algorithms.h"
#include "compute/products.h"
#include "io/kaldi_format.h"

namespace cucache {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

// out = function(inputs...), all of one shape.
template <class Function, class Real, class... Matrices>
void Apply(const char* name, const Function& function,
           const CuMatrixBase<Real>& out, const Matrices&... inputs) {
  RequireSame(name, {out, inputs...});
  Map(name, function, ViewOf(out), ViewOf(inputs)...);
}

// out = function(out, other).
template <class Function, class Real>
void Combine(const char* name, const Function& function,
             const CuMatrixBase<Real>& out, const CuMatrixBase<Real>& other) {
  RequireSame(name, {out, other});
  Map(name, function, ViewOf(out), ViewOf(out), ViewOf(other));
}

template <class Real>
View<Real> OnePerColumn(const char* name, const CuMatrixBase<Real>& m,
                        const CuVectorBase<Real>& v) {
  Require(v.Dim() == m.NumCols(), name, {m, v});
  return RowOf(v);
}

template <class Real>
View<Real> OnePerRow(const char* name, const CuMatrixBase<Real>& m,
                     const CuVectorBase<Real>& v) {
  Require(v.Dim() == m.NumRows(), name, {m, v});
  return ColumnOf(v);
}

template <class Real, class OtherReal>
void BlendTransposed(const char* name, const CuMatrixBase<Real>& out,
                     const CuMatrixBase<OtherReal>& in, Blend<Real> blend) {
  RequireSame(name, {out, {in, kTrans}});
  if (ViewOf(out).empty()) return;
  Operation op(name, out.placement());
  Transpose(op, ViewOf(out), ViewOf(in), blend);
}

template <class Real>
void Gather(const char* name, const CuMatrixBase<Real>& dst,
            const CuMatrixBase<Real>& src, const CuArray<MatrixIndexT>& indexes,
            Blend<Real> blend) {
  Require(indexes.Dim() == dst.NumRows() && src.NumCols() == dst.NumCols(),
          name, {dst, src, Shape(indexes.Dim())});
  const View<Real> out = ViewOf(dst);
  if (out.empty()) return;
  Operation op(name, out.placement);
  op.Use(indexes.placement());
  if (op.on_host()) {
    const MatrixIndexT last =
        *std::max_element(indexes.Data(), indexes.Data() + out.rows);
    if (last >= 0) CheckRange("row", last, 1, src.NumRows());
  }
  const View<Real> in = Input(op, ViewOf(src), out, Reads::kAnywhere);
  op.Run(GatherKernel<Real>{out.rows, out.cols, out.writable(), in.readable(),
                            in.rows, indexes.Data(), blend});
}

template <class Real>
void Softmax(const char* name, const CuMatrixBase<Real>& dst,
             const CuMatrixBase<Real>& src, bool log) {
  RequireSame(name, {dst, src});
  const View<Real> out = ViewOf(dst);
  if (out.empty()) return;
  Operation op(name, out.placement);
  const View<Real> in = Input(op, ViewOf(src), out, Reads::kInPlace);
  op.Run(SoftmaxKernel<Real>{out.rows, out.cols, out.writable(), in.readable(),
                             log});
}

// `Slope` takes, beside each element, the `Fold` of its row of diff.
template <class Slope, class Fold, class Real>
void SoftmaxBackward(const char* name, const CuMatrixBase<Real>& dst,
                     const CuMatrixBase<Real>& value,
                     const CuMatrixBase<Real>& diff) {
  RequireSame(name, {dst, value, diff});
  const View<Real> out = ViewOf(dst);
  if (out.empty()) return;
  Operation op(name, out.placement);
  const View<Real> folds = op.Scratch<Real>(out.rows, 1);
  FoldRows<Fold>(op, folds, ViewOf(diff), ViewOf(value));
  Map(op, Slope{}, out, ViewOf(value), ViewOf(diff), folds);
}

template <class Real>
std::size_t HostPitch(const CuMatrixBase<Real>& m, MatrixIndexT stride) {
  if (stride < m.NumCols()) ThrowBadShape(m.NumRows(), m.NumCols(), stride);
  return sizeof(Real) * stride;
}

}  // namespace

template <class Real>
template <class OtherReal>
void CuMatrixBase<Real>::CopyFromMat(const CuMatrixBase<OtherReal>& src,
                                     MatrixTransposeType trans) {
  if (trans == kTrans) return BlendTransposed("CopyFromMat", *this, src, {});
  Apply("CopyFromMat", Convert<Real, OtherReal>{}, *this, src);
}

template <class Real>
void CuMatrixBase<Real>::CopyRowsFromVec(const CuVectorBase<Real>& v) {
  const View<Real> out = ViewOf(*this);
  const bool every_row = v.Dim() == out.rows * out.cols;
  Require(every_row || v.Dim() == out.cols, "CopyRowsFromVec", {*this, v});
  Map("CopyRowsFromVec", Convert<Real>{}, out,
      RowOf(v).Reshaped(every_row ? out.rows : 1, out.cols));
}

template <class Real>
void CuMatrixBase<Real>::CopyColFromVec(const CuVectorBase<Real>& v,
                                        MatrixIndexT col) {
  Map("CopyColFromVec", Convert<Real>{}, ViewOf(ColRange(col, 1)),
      OnePerRow("CopyColFromVec", *this, v));
}

template <class Real>
void CuMatrixBase<Real>::CopyRows(const CuMatrixBase& src,
                                  const CuArray<MatrixIndexT>& indexes) {
  Gather("CopyRows", *this, src, indexes, {});
}

template <class Real>
void CuMatrixBase<Real>::CopyFromHost(const Real* src, MatrixIndexT stride) {
  Upload(RegionOf(ViewOf(*this)), src, HostPitch(*this, stride));
}

template <class Real>
void CuMatrixBase<Real>::CopyToHost(Real* dst, MatrixIndexT stride) const {
  Download(RegionOf(ViewOf(*this)), dst, HostPitch(*this, stride));
}

template <class Real>
void CuMatrixBase<Real>::Set(Real value) {
  Apply("Set", Constant<Real>{{}, value}, *this);
}

template <class Real>
void CuMatrixBase<Real>::SetRandn() {
  Apply("SetRandn", Gaussian<Real>{{}, {{}, NextRandomKey()}}, *this);
}

template <class Real>
void CuMatrixBase<Real>::SetRandUniform() {
  Apply("SetRandUniform", Uniform<Real>{{}, NextRandomKey()}, *this);
}

template <class Real>
void CuMatrixBase<Real>::Add(Real value) {
  Apply("Add", Plus<Real>{{}, value}, *this, *this);
}

template <class Real>
void CuMatrixBase<Real>::Scale(Real value) {
  Apply("Scale", Times<Real>{{}, value}, *this, *this);
}

template <class Real>
void CuMatrixBase<Real>::MulElements(const CuMatrixBase& a) {
  Combine("MulElements", Product<Real>{{}, 1}, *this, a);
}

template <class Real>
void CuMatrixBase<Real>::DivElements(const CuMatrixBase& a) {
  Combine("DivElements", Quotient<Real>{}, *this, a);
}

template <class Real>
void CuMatrixBase<Real>::InvertElements() {
  Apply("InvertElements", Reciprocal<Real>{}, *this, *this);
}

template <class Real>
void CuMatrixBase<Real>::MulColsVec(const CuVectorBase<Real>& scale) {
  Map("MulColsVec", Product<Real>{{}, 1}, ViewOf(*this), ViewOf(*this),
      OnePerColumn("MulColsVec", *this, scale));
}

template <class Real>
void CuMatrixBase<Real>::MulRowsVec(const CuVectorBase<Real>& scale) {
  Map("MulRowsVec", Product<Real>{{}, 1}, ViewOf(*this), ViewOf(*this),
      OnePerRow("MulRowsVec", *this, scale));
}

template <class Real>
void CuMatrixBase<Real>::DivRowsVec(const CuVectorBase<Real>& div) {
  Map("DivRowsVec", Quotient<Real>{}, ViewOf(*this), ViewOf(*this),
      OnePerRow("DivRowsVec", *this, div));
}

template <class Real>
void CuMatrixBase<Real>::Sigmoid(const CuMatrixBase& src) {
  Apply("Sigmoid", Logistic<Real>{}, *this, src);
}

template <class Real>
void CuMatrixBase<Real>::Tanh(const CuMatrixBase& src) {
  Apply("Tanh", HyperbolicTangent<Real>{}, *this, src);
}

template <class Real>
void CuMatrixBase<Real>::Exp(const CuMatrixBase& src) {
  Apply("Exp", Exponential<Real>{}, *this, src);
}

template <class Real>
void CuMatrixBase<Real>::Log(const CuMatrixBase& src) {
  Apply("Log", Logarithm<Real>{}, *this, src);
}

template <class Real>
void CuMatrixBase<Real>::Pow(const CuMatrixBase& src, Real power) {
  Apply("Pow", Power<Real>{{}, power}, *this, src);
}

template <class Real>
void CuMatrixBase<Real>::Floor(const CuMatrixBase& src, Real floor_val) {
  Apply("Floor", Clamp<Real>{{}, floor_val, INFINITY}, *this, src);
}

template <class Real>
void CuMatrixBase<Real>::Ceiling(const CuMatrixBase& src, Real ceiling_val) {
  Apply("Ceiling", Clamp<Real>{{}, -INFINITY, ceiling_val}, *this, src);
}

template <class Real>
void CuMatrixBase<Real>::Heaviside(const CuMatrixBase& src) {
  Apply("Heaviside", Step<Real>{}, *this, src);
}

template <class Real>
void CuMatrixBase<Real>::SoftMaxPerRow(const CuMatrixBase& src) {
  Softmax("SoftMaxPerRow", *this, src, /*log=*/false);
}

template <class Real>
void CuMatrixBase<Real>::LogSoftMaxPerRow(const CuMatrixBase& src) {
  Softmax("LogSoftMaxPerRow", *this, src, /*log=*/true);
}

template <class Real>
void CuMatrixBase<Real>::DiffSigmoid(const CuMatrixBase& value,
                                     const CuMatrixBase& diff) {
  Apply("DiffSigmoid", LogisticSlope<Real>{}, *this, value, diff);
}

template <class Real>
void CuMatrixBase<Real>::DiffTanh(const CuMatrixBase& value,
                                  const CuMatrixBase& diff) {
  Apply("DiffTanh", TanhSlope<Real>{}, *this, value, diff);
}

template <class Real>
void CuMatrixBase<Real>::DiffSoftmaxPerRow(const CuMatrixBase& value,
                                           const CuMatrixBase& diff) {
  SoftmaxBackward<SoftmaxSlope<Real>, DotFold>("DiffSoftmaxPerRow", *this,
                                               value, diff);
}

template <class Real>
void CuMatrixBase<Real>::DiffLogSoftmaxPerRow(const CuMatrixBase& value,
                                              const CuMatrixBase& diff) {
  SoftmaxBackward<LogSoftmaxSlope<Real>, SumFold>("DiffLogSoftmaxPerRow", *this,
                                                  value, diff);
}

template <class Real>
void CuMatrixBase<Real>::AddMat(Real alpha, const CuMatrixBase& a,
                                MatrixTransposeType trans) {
  if (trans == kTrans) return BlendTransposed("AddMat", *this, a, {alpha, 1});
  RequireSame("AddMat", {*this, a});
  AddScaled<Real>("AddMat", ViewOf(*this), alpha, ViewOf(a), 1);
}

template <class Real>
void CuMatrixBase<Real>::AddVecToRows(Real alpha, const CuVectorBase<Real>& row,
                                      Real beta) {
  AddScaled("AddVecToRows", ViewOf(*this), alpha,
            OnePerColumn("AddVecToRows", *this, row), beta);
}

template <class Real>
void CuMatrixBase<Real>::AddVecToCols(Real alpha, const CuVectorBase<Real>& col,
                                      Real beta) {
  AddScaled("AddVecToCols", ViewOf(*this), alpha,
            OnePerRow("AddVecToCols", *this, col), beta);
}

template <class Real>
void CuMatrixBase<Real>::AddRows(Real alpha, const CuMatrixBase& src,
                                 const CuArray<MatrixIndexT>& indexes) {
  Gather("AddRows", *this, src, indexes, {alpha, 1});
}

template <class Real>
void CuMatrixBase<Real>::AddMatMatElements(Real alpha, const CuMatrixBase& a,
                                           const CuMatrixBase& b, Real beta) {
  RequireSame("AddMatMatElements", {*this, a, b});
  AddProducts("AddMatMatElements", ViewOf(*this), alpha, ViewOf(a), ViewOf(b),
              beta);
}

template <class Real>
void CuMatrixBase<Real>::AddMatMat(Real alpha, const CuMatrixBase& a,
                                   MatrixTransposeType trans_a,
                                   const CuMatrixBase& b,
                                   MatrixTransposeType trans_b, Real beta) {
  const Shape left(a, trans_a);
  const Shape right(b, trans_b);
  Require(left.rows == NumRows() && left.cols == right.rows &&
              right.cols == NumCols(),
          "AddMatMat", {*this, left, right});
  MatMat(alpha, ViewOf(a), left.transposed, ViewOf(b), right.transposed, beta,
         ViewOf(*this));
}

template <class Real>
void CuMatrixBase<Real>::AddVecVec(Real alpha, const CuVectorBase<Real>& x,
                                   const CuVectorBase<Real>& y) {
  Require(x.Dim() == NumRows() && y.Dim() == NumCols(), "AddVecVec",
          {*this, x, y});
  OuterProduct(alpha, RowOf(x), RowOf(y), ViewOf(*this));
}

template <class Real>
Real CuMatrixBase<Real>::Sum() const {
  return FoldAll<SumFold>("Sum", ViewOf(*this), ViewOf(*this));
}

template <class Real>
Real CuMatrixBase<Real>::Max() const {
  return FoldAll<MaxFold>("Max", ViewOf(*this), ViewOf(*this));
}

template <class Real>
Real CuMatrixBase<Real>::Min() const {
  return FoldAll<MinFold>("Min", ViewOf(*this), ViewOf(*this));
}

template <class Real>
Real CuMatrixBase<Real>::FrobeniusNorm() const {
  return std::sqrt(TraceMatMat(*this, *this, kTrans));
}

template <class Real>
void CuMatrixBase<Real>::Write(std::ostream& out, bool binary) const {
  HostMatrix<Real> host{
      NumRows(), NumCols(),
      std::vector<Real>(std::size_t{1} * NumRows() * NumCols())};
  CopyToHost(host.values.data(), NumCols());
  WriteKaldi(out, binary, Object::kMatrix, host);
}

template <class Real>
Real TraceMatMat(const CuMatrixBase<Real>& a, const CuMatrixBase<Real>& b,
                 MatrixTransposeType trans) {
  const Shape right(b, trans);
  Require(a.NumRows() == right.cols && a.NumCols() == right.rows, "TraceMatMat",
          {a, right});
  if (ViewOf(a).empty()) return 0;
  Operation op("TraceMatMat", a.placement());
  return FoldAll<DotFold>(
      op, ViewOf(a), right.transposed ? ViewOf(b) : Transposed(op, ViewOf(b)));
}

#define CUCACHE_INSTANTIATE_MATRIX(Real)                                     \
  template class CuMatrixBase<Real>;                                         \
  template void CuMatrixBase<Real>::CopyFromMat(const CuMatrixBase<float>&,  \
                                                MatrixTransposeType);        \
  template void CuMatrixBase<Real>::CopyFromMat(const CuMatrixBase<double>&, \
                                                MatrixTransposeType);        \
  template Real TraceMatMat(const CuMatrixBase<Real>&,                       \
                            const CuMatrixBase<Real>&, MatrixTransposeType)
CUCACHE_INSTANTIATE_MATRIX(float);
CUCACHE_INSTANTIATE_MATRIX(double);

}  // namespace cucache
