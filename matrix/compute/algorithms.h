// From views to kernels. Shapes have been checked by the caller.
#pragma once

#include <array>
#include <cstddef>

#include "compute/operation.h"
#include "compute/view.h"

namespace cucache::detail {

// out = function(inputs...), where an input of one row or one column is
// repeated to fit. No input may overlap `out` without being the Same.
template <class Function>
void RunMap(Operation& op, const Function& function,
            View<typename Function::Out> out,
            std::array<View<typename Function::In>, Function::kInputs> inputs) {
  using Kernel = MapKernel<Function>;
  if (out.empty()) return;
  // One long row leaves no thread idle, and aligns more often.
  bool flat = out.contiguous();
  for (const auto& in : inputs) {
    flat =
        flat && in.contiguous() && in.rows == out.rows && in.cols == out.cols;
  }
  if (flat) out = out.Flat();

  Kernel kernel{function, out.rows, out.cols, out.writable(), {}, {}};
  bool aligned = Aligned<Kernel::kLanes>(kernel.out, out.rows);
  auto* next = kernel.in;
  for (auto in : inputs) {
    if (flat) in = in.Flat();
    *next = {{in.data, in.rows == 1 ? 0 : in.stride}, in.cols == 1 ? 0 : 1};
    if (next->step != 0)
      aligned &= Aligned<Kernel::kLanes>(next->rows, in.rows);
    ++next;
  }
  kernel.layout = Layout<Kernel::kLanes>::For(out.cols, aligned);
  op.Run(kernel);
}

// How a kernel reads an input.
enum class Reads {
  kInPlace,  // Each element only to make the output's in the same place.
  kAnywhere,
};

// Declares `in` as an input, and returns it, or a copy if the kernel could
// overwrite it before it was read.
template <class T, class U>
View<T> Input(Operation& op, const View<T>& in, const View<U>& out,
              Reads reads) {
  op.Use(in);
  if ((reads == Reads::kInPlace && Same(in, out)) || !Overlap(in, out)) {
    return in;
  }
  const View<T> copy = op.Scratch<T>(in.rows, in.cols);
  RunMap(op, Convert<T>{}, copy, {in});
  return copy;
}

// RunMap for inputs on any stream, that may overlap `out`.
template <class Function, class... Views>
void Map(Operation& op, const Function& function,
         const View<typename Function::Out>& out, const Views&... inputs) {
  RunMap(op, function, out, {Input(op, inputs, out, Reads::kInPlace)...});
}

// A whole operation that is one Map.
template <class Function, class... Views>
void Map(const char* name, const Function& function,
         const View<typename Function::Out>& out, const Views&... inputs) {
  if (out.empty()) return;
  Operation op(name, out.placement);
  Map(op, function, out, inputs...);
}

// out = alpha * x + beta * out, not reading `out` if beta is 0.
template <class Real>
void AddScaled(const char* name, const View<Real>& out, Real alpha,
               const View<Real>& x, Real beta) {
  if (beta == 0) return Map(name, Times<Real>{{}, alpha}, out, x);
  Map(name, WeightedSum<Real>{{}, alpha, beta}, out, x, out);
}

// Likewise, with x times y for x.
template <class Real>
void AddProducts(const char* name, const View<Real>& out, Real alpha,
                 const View<Real>& x, const View<Real>& y, Real beta) {
  if (beta == 0) return Map(name, Product<Real>{{}, alpha}, out, x, y);
  Map(name, AddProduct<Real>{{}, alpha, beta}, out, x, y, out);
}

template <class Out, class In>
void Transpose(Operation& op, const View<Out>& out, View<In> in,
               Blend<Out> blend = {}) {
  if (out.empty()) return;
  in = Input(op, in, out, Reads::kAnywhere);
  op.Run(TransposeKernel<Out, In>{out.rows, out.cols, out.writable(),
                                  in.readable(), blend});
}

template <class Real>
View<Real> Transposed(Operation& op, const View<Real>& in) {
  const View<Real> out = op.Scratch<Real>(in.cols, in.rows);
  Transpose(op, out, in);
  return out;
}

// The folds take `b` equal to `a` unless they are paired, and an `out` that is
// contiguous and not empty.
template <class Fold, class Real>
Terms<Fold, Real> TermsOf(Operation& op, const View<Real>& out, View<Real> a,
                          View<Real> b) {
  a = Input(op, a, out, Reads::kAnywhere);
  b = Fold::kPaired ? Input(op, b, out, Reads::kAnywhere) : a;
  return {a.rows, a.cols, a.readable(), b.readable()};
}

// Blends the fold of each row into an element of `out`.
template <class Fold, class Real>
void FoldRows(Operation& op, const View<Real>& out, const View<Real>& a,
              const View<Real>& b, Blend<Real> blend = {}) {
  using Kernel = RowFoldKernel<Fold, Real>;
  const auto terms = TermsOf<Fold>(op, out, a, b);
  const Index chunks = Kernel::Chunks(a.cols);
  if (chunks == 1) return op.Run(Kernel{terms, {out.data, 1}, blend});
  const View<Real> parts = op.Scratch<Real>(a.rows, chunks);
  op.Run(Kernel{terms, parts.writable(), {}});
  FoldRows<typename Fold::Partial>(op, out, parts, parts, blend);
}

// Blends the sum of each column into an element of `out`.
template <class Fold, class Real>
void SumColumns(Operation& op, const View<Real>& out, const View<Real>& a,
                const View<Real>& b, Blend<Real> blend) {
  using Kernel = ColumnSumKernel<Fold, Real>;
  const auto terms = TermsOf<Fold>(op, out, a, b);
  const Index chunks = Kernel::Chunks(a.rows);
  if (chunks == 1) return op.Run(Kernel{terms, {out.data, 0}, blend});
  const View<Real> parts = op.Scratch<Real>(chunks, a.cols);
  op.Run(Kernel{terms, parts.writable(), {}});
  SumColumns<SumFold>(op, out, parts, parts, blend);
}

// The fold of every element, brought to the host. `a` is not empty.
template <class Fold, class Real>
Real FoldAll(Operation& op, View<Real> a, View<Real> b) {
  if (a.contiguous() && b.contiguous()) {
    a = a.Flat();
    b = b.Flat();
  }
  const View<Real> each = op.Scratch<Real>(1, a.rows);
  FoldRows<Fold>(op, each, a, b);
  if (a.rows > 1) return FoldAll<typename Fold::Partial>(op, each, each);
  Real result;
  Download(RegionOf(each), &result, 0);
  return result;
}

template <class Fold, class Real>
Real FoldAll(const char* name, const View<Real>& a, const View<Real>& b) {
  if (a.empty()) return Fold::kIdentity;
  Operation op(name, a.placement);
  return FoldAll<Fold>(op, a, b);
}

}  // namespace cucache::detail
