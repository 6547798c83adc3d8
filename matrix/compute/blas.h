// The BLAS calls, in their own column-major terms, and the two libraries that
// make them. No size is 0.
#pragma once

#include <variant>

#include "compute/operation.h"

namespace cucache::detail {

template <class Real>
struct Gemm {
  bool trans_a, trans_b;
  int m, n, k;
  Real alpha;
  const Real* a;
  int lda;
  const Real* b;
  int ldb;
  Real beta;
  Real* c;
  int ldc;
};

template <class Real>
struct Gemv {
  bool trans;
  int m, n;
  Real alpha;
  const Real* a;
  int lda;
  const Real* x;
  Real beta;
  Real* y;
};

template <class Real>
struct Ger {
  int m, n;
  Real alpha;
  const Real* x;
  const Real* y;
  Real* a;
  int lda;
};

using BlasCall = std::variant<Gemm<float>, Gemm<double>, Gemv<float>,
                              Gemv<double>, Ger<float>, Ger<double>>;

void CallOpenBlas(const BlasCall& call);
void CallCublas(Operation& op, const BlasCall& call);
void DestroyCublasHandles();

// Of a routine's float and double forms, the one for `Real`.
template <class Real, class Single, class Double>
constexpr auto ForType(Single single, Double twice) {
  if constexpr (sizeof(Real) == sizeof(float)) {
    return single;
  } else {
    return twice;
  }
}

}  // namespace cucache::detail
