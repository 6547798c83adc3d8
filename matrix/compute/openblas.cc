#include <cblas.h>

#include <algorithm>

#include "compute/blas.h"

namespace cucache::detail {
namespace {

CBLAS_TRANSPOSE CblasOp(bool trans) {
  return trans ? CblasTrans : CblasNoTrans;
}

template <class Real>
void Call(const Gemm<Real>& g) {
  ForType<Real>(cblas_sgemm, cblas_dgemm)(
      CblasColMajor, CblasOp(g.trans_a), CblasOp(g.trans_b), g.m, g.n, g.k,
      g.alpha, g.a, g.lda, g.b, g.ldb, g.beta, g.c, g.ldc);
}

template <class Real>
void Call(const Gemv<Real>& g) {
  // Whether gemv's scaling by 0 clears a NaN has varied with the release.
  if (g.beta == 0) std::fill_n(g.y, g.trans ? g.n : g.m, 0);
  ForType<Real>(cblas_sgemv, cblas_dgemv)(CblasColMajor, CblasOp(g.trans), g.m,
                                          g.n, g.alpha, g.a, g.lda, g.x, 1,
                                          g.beta, g.y, 1);
}

template <class Real>
void Call(const Ger<Real>& g) {
  ForType<Real>(cblas_sger, cblas_dger)(CblasColMajor, g.m, g.n, g.alpha, g.x,
                                        1, g.y, 1, g.a, g.lda);
}

}  // namespace

void CallOpenBlas(const BlasCall& call) {
  std::visit([](const auto& arguments) { Call(arguments); }, call);
}

}  // namespace cucache::detail
