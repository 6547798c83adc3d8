// Row-major products. Shapes have been checked by the caller; an output that
// overlaps an input throws InvalidArgument.
//
// BLAS reads a row-major matrix as its transpose, with the stride for its
// leading dimension. So each product is asked for transposed, here, for both
// OpenBLAS and cuBLAS.
#pragma once

#include <string>

#include "compute/algorithms.h"
#include "compute/blas.h"

namespace cucache::detail {

inline int Int(Index size) { return static_cast<int>(size); }

// Makes `call`, which sets `out` to a product of `a` and `b` plus beta * out.
template <class Real>
void Multiply(const char* name, const View<Real>& out, const View<Real>& a,
              const View<Real>& b, Real beta, const BlasCall& call) {
  if (Overlap(out, a) || Overlap(out, b)) {
    throw InvalidArgument(std::string(name) +
                          ": the output overlaps an input; copy that first");
  }
  if (out.empty()) return;
  // The product is all zeros, and gemv would return without applying beta.
  if (a.empty() || b.empty()) {
    if (beta == 0) return Map(name, Constant<Real>{{}, 0}, out);
    return Map(name, Times<Real>{{}, beta}, out, out);
  }
  Operation op(name, out.placement);
  op.Use(a);
  op.Use(b);
  if (op.on_host()) return CallOpenBlas(call);
#if CUCACHE_HAVE_CUDA
  CallCublas(op, call);
#else
  throw Error("this build of cucache-matrix has no cuBLAS");
#endif
}

// c = alpha op(a) op(b) + beta c, as c^T = alpha op(b)^T op(a)^T + beta c^T.
template <class Real>
void MatMat(Real alpha, const View<Real>& a, bool trans_a, const View<Real>& b,
            bool trans_b, Real beta, const View<Real>& c) {
  Multiply(
      "AddMatMat", c, a, b, beta,
      Gemm<Real>{trans_b, trans_a, Int(c.cols), Int(c.rows),
                 Int(trans_a ? a.rows : a.cols), alpha, b.data, Int(b.stride),
                 a.data, Int(a.stride), beta, c.data, Int(c.stride)});
}

// y = alpha op(a) x + beta y.
template <class Real>
void MatVec(Real alpha, const View<Real>& a, bool trans, const View<Real>& x,
            Real beta, const View<Real>& y) {
  Multiply("AddMatVec", y, a, x, beta,
           Gemv<Real>{!trans, Int(a.cols), Int(a.rows), alpha, a.data,
                      Int(a.stride), x.data, beta, y.data});
}

// a += alpha x y^T, as a^T += alpha y x^T.
template <class Real>
void OuterProduct(Real alpha, const View<Real>& x, const View<Real>& y,
                  const View<Real>& a) {
  Multiply("AddVecVec", a, x, y, Real{1},
           Ger<Real>{Int(a.cols), Int(a.rows), alpha, y.data, x.data, a.data,
                     Int(a.stride)});
}

}  // namespace cucache::detail
