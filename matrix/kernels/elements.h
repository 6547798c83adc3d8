// The arithmetic of single elements, which the host and the GPU share.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/grid.h"

namespace cucache::detail {

// An element function takes `Inputs` values, or if that is 0, the element's
// position in row-major order.
template <int Inputs, class Result, class Argument = Result>
struct Function {
  static constexpr int kInputs = Inputs;
  using Out = Result;
  using In = Argument;
};

template <class Real>
struct Constant : Function<0, Real> {
  Real value;
  CUCACHE_HD Real operator()(Index) const { return value; }
};

// Output `n` of the SplitMix64 generator that starts at `key`.
CUCACHE_HD std::uint64_t RandomBits(std::uint64_t key, std::uint64_t n) {
  std::uint64_t z = key + (n + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

template <class Real>
struct Uniform : Function<0, Real> {
  std::uint64_t key;
  CUCACHE_HD Real operator()(Index position) const {
    // One bit short of the significand, so that neither 0 nor 1 can result.
    constexpr int kBits = sizeof(Real) == 4 ? 23 : 52;
    const auto cell =
        static_cast<Real>(RandomBits(key, position) >> (64 - kBits));
    return (cell + Real{0.5}) / static_cast<Real>(std::uint64_t{1} << kBits);
  }
};

// The Box-Muller transform.
template <class Real>
struct Gaussian : Function<0, Real> {
  Uniform<Real> uniform;
  CUCACHE_HD Real operator()(Index position) const {
    constexpr auto kTurn = static_cast<Real>(6.283185307179586);
    return std::sqrt(-2 * std::log(uniform(2 * position))) *
           std::cos(kTurn * uniform(2 * position + 1));
  }
};

template <class To, class From = To>
struct Convert : Function<1, To, From> {
  CUCACHE_HD To operator()(From x) const { return static_cast<To>(x); }
};

template <class Real>
struct Plus : Function<1, Real> {
  Real value;
  CUCACHE_HD Real operator()(Real x) const { return x + value; }
};

template <class Real>
struct Times : Function<1, Real> {
  Real alpha;
  CUCACHE_HD Real operator()(Real x) const { return alpha * x; }
};

template <class Real>
struct Reciprocal : Function<1, Real> {
  CUCACHE_HD Real operator()(Real x) const { return 1 / x; }
};

template <class Real>
struct Power : Function<1, Real> {
  Real power;
  CUCACHE_HD Real operator()(Real x) const {
    if (power == 2) return x * x;
    if (power == Real{0.5}) return std::sqrt(x);
    return std::pow(x, power);
  }
};

// NaN passes through, so that a diverged network does not look healthy.
template <class Real>
struct Clamp : Function<1, Real> {
  Real low;
  Real high;
  CUCACHE_HD Real operator()(Real x) const {
    return x < low ? low : (x > high ? high : x);
  }
};

template <class Real>
struct Step : Function<1, Real> {
  CUCACHE_HD Real operator()(Real x) const { return x > 0 ? 1 : 0; }
};

template <class Real>
struct Exponential : Function<1, Real> {
  CUCACHE_HD Real operator()(Real x) const { return std::exp(x); }
};

template <class Real>
struct Logarithm : Function<1, Real> {
  CUCACHE_HD Real operator()(Real x) const { return std::log(x); }
};

template <class Real>
struct Logistic : Function<1, Real> {
  CUCACHE_HD Real operator()(Real x) const { return 1 / (1 + std::exp(-x)); }
};

template <class Real>
struct HyperbolicTangent : Function<1, Real> {
  CUCACHE_HD Real operator()(Real x) const { return std::tanh(x); }
};

template <class Real>
struct WeightedSum : Function<2, Real> {
  Real alpha;
  Real beta;
  CUCACHE_HD Real operator()(Real x, Real old) const {
    return alpha * x + beta * old;
  }
};

template <class Real>
struct Product : Function<2, Real> {
  Real alpha;
  CUCACHE_HD Real operator()(Real x, Real y) const { return alpha * x * y; }
};

template <class Real>
struct Quotient : Function<2, Real> {
  CUCACHE_HD Real operator()(Real x, Real y) const { return x / y; }
};

template <class Real>
struct AddProduct : Function<3, Real> {
  Real alpha;
  Real beta;
  CUCACHE_HD Real operator()(Real x, Real y, Real old) const {
    return alpha * x * y + beta * old;
  }
};

template <class Real>
struct LogisticSlope : Function<2, Real> {
  CUCACHE_HD Real operator()(Real y, Real diff) const {
    return diff * y * (1 - y);
  }
};

template <class Real>
struct TanhSlope : Function<2, Real> {
  CUCACHE_HD Real operator()(Real y, Real diff) const {
    return diff * (1 - y * y);
  }
};

// `dot` is the row's sum of y * diff.
template <class Real>
struct SoftmaxSlope : Function<3, Real> {
  CUCACHE_HD Real operator()(Real y, Real diff, Real dot) const {
    return y * (diff - dot);
  }
};

// `sum` is the row's sum of diff.
template <class Real>
struct LogSoftmaxSlope : Function<3, Real> {
  CUCACHE_HD Real operator()(Real y, Real diff, Real sum) const {
    return diff - std::exp(y) * sum;
  }
};

// Stores alpha * x + beta * *out. With beta 0 it does not read *out, which may
// be recycled memory full of NaN.
template <class Real>
struct Blend {
  Real alpha = 1;
  Real beta = 0;
  CUCACHE_HD void operator()(Real* out, Real x) const {
    *out = beta == 0 ? alpha * x : alpha * x + beta * *out;
  }
};

// Folds: how many values become one. One that is kPaired folds the products of
// two operands. `Partial` folds the results of parts.
struct SumFold {
  using Partial = SumFold;
  static constexpr bool kPaired = false;
  static constexpr float kIdentity = 0;
  template <class T>
  static CUCACHE_HD T Combine(T a, T b) {
    return a + b;
  }
};

struct DotFold : SumFold {
  static constexpr bool kPaired = true;
};

template <int Sign>
struct ExtremeFold {
  using Partial = ExtremeFold;
  static constexpr bool kPaired = false;
  static constexpr float kIdentity = -Sign * INFINITY;
  template <class T>
  static CUCACHE_HD T Combine(T a, T b) {
    return (Sign > 0 ? a > b : a < b) || std::isnan(a) ? a : b;
  }
};
using MaxFold = ExtremeFold<1>;
using MinFold = ExtremeFold<-1>;

}  // namespace cucache::detail
