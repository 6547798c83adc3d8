// Every operation against plain loops in double precision.
#include <algorithm>
#include <cmath>
#include <type_traits>

#include "test/matrix/operand.h"
#include "test/support/catch.h"

namespace cucache::test {
namespace {

template <class Real>
using OtherThan = std::conditional_t<sizeof(Real) == 4, double, float>;

// Makes `call` on `out`, a fresh matrix with `role`, and expects `value`, which
// may use r, c and the old contents `old`.
#define EXPECT_MATRIX(role, call, value, terms)                         \
  do {                                                                  \
    const Operand<Real> old(rows, cols, storage, Role::role);           \
    auto out = old.matrix();                                            \
    out.call;                                                           \
    old.Expect(                                                         \
        #call,                                                          \
        [&]([[maybe_unused]] int r, [[maybe_unused]] int c) -> double { \
          return value;                                                 \
        },                                                              \
        terms);                                                         \
  } while (false)
#define SETS(call, value) EXPECT_MATRIX(kRecycled, call, value, 1)
#define UPDATES(call, value) EXPECT_MATRIX(kUpdated, call, value, 1)

// The same for a vector of `dim`, whose index is i.
#define EXPECT_VECTOR(role, dim, call, value, terms)                         \
  do {                                                                       \
    const Operand<Real> old(1, dim, storage, Role::role);                    \
    auto out = old.vector();                                                 \
    out.call;                                                                \
    old.Expect(                                                              \
        #call, [&](int, [[maybe_unused]] int i) -> double { return value; }, \
        terms);                                                              \
  } while (false)

// `call` ends in the argument beta, which is tried as -0.5, and as 0 over NaN.
#define BLENDS_MATRIX(call, value, terms)                             \
  do {                                                                \
    Real beta = 0;                                                    \
    EXPECT_MATRIX(kRecycled, call, value, terms);                     \
    beta = -0.5;                                                      \
    EXPECT_MATRIX(kUpdated, call, (value) + beta * old(r, c), terms); \
  } while (false)
#define BLENDS_VECTOR(dim, call, value, terms)                          \
  do {                                                                  \
    Real beta = 0;                                                      \
    EXPECT_VECTOR(kRecycled, dim, call, value, terms);                  \
    beta = -0.5;                                                        \
    EXPECT_VECTOR(kUpdated, dim, call, (value) + beta * old(i), terms); \
  } while (false)

#define EACH_CASE                                           \
  RequireBackend();                                         \
  using Real = TestType;                                    \
  for (const Case& each : Cases())                          \
    if (const int rows = each.rows, cols = each.cols; true) \
      if (const Storage storage = each.storage; true)

// An operand that is op(itself) of the given shape.
template <class Real>
Operand<Real> Shaped(int rows, int cols, MatrixTransposeType trans,
                     Storage storage) {
  if (trans == kTrans) std::swap(rows, cols);
  return {rows, cols, storage};
}

template <class Real>
std::vector<double> LogSumExps(const Operand<Real>& a, int rows, int cols) {
  std::vector<double> sums(rows);
  for (int r = 0; r < rows; ++r) {
    sums[r] = std::log(SumOf(cols, [&](int c) { return std::exp(a(r, c)); }));
  }
  return sums;
}

TEMPLATE_TEST_CASE("matrix operations on elements", "", float, double) {
  EACH_CASE {
    const Operand<Real> a(rows, cols, storage);
    const Operand<Real> p(rows, cols, Storage::kPacked, Role::kPositive);
    const auto am = a.matrix();
    const auto pm = p.matrix();
    SETS(SetZero(), 0);
    SETS(Set(1.5), 1.5);
    UPDATES(Add(0.25), old(r, c) + 0.25);
    UPDATES(Scale(-3), old(r, c) * -3);
    UPDATES(MulElements(am), old(r, c) * a(r, c));
    UPDATES(DivElements(pm), old(r, c) / p(r, c));
    UPDATES(InvertElements(), 1 / old(r, c));
    UPDATES(AddMat(0.5, am), old(r, c) + 0.5 * a(r, c));
    UPDATES(AddMat(2, out), 3 * old(r, c));
    BLENDS_MATRIX(AddMatMatElements(2, am, pm, beta), 2 * a(r, c) * p(r, c), 2);

    SETS(Sigmoid(am), 1 / (1 + std::exp(-a(r, c))));
    SETS(Tanh(am), std::tanh(a(r, c)));
    SETS(Exp(am), std::exp(a(r, c)));
    SETS(Log(pm), std::log(p(r, c)));
    SETS(Pow(pm, -1.5), std::pow(p(r, c), -1.5));
    SETS(Pow(pm, 0.5), std::sqrt(p(r, c)));
    SETS(DiffSigmoid(pm, am), a(r, c) * p(r, c) * (1 - p(r, c)));
    SETS(DiffTanh(pm, am), a(r, c) * (1 - p(r, c) * p(r, c)));
    UPDATES(ApplyPow(2), old(r, c) * old(r, c));
    UPDATES(ApplyExp(), std::exp(old(r, c)));
    UPDATES(ApplyLog(), std::log(old(r, c)));
    UPDATES(ApplyFloor(-0.5), std::max(old(r, c), -0.5));
    UPDATES(ApplyCeiling(0.5), std::min(old(r, c), 0.5));
    UPDATES(ApplyHeaviside(), old(r, c) > 0);
    a.ExpectUnchanged();
    p.ExpectUnchanged();
  }
}

TEMPLATE_TEST_CASE("matrix operations with vectors", "", float, double) {
  EACH_CASE {
    const Operand<Real> row(1, cols, storage);
    const Operand<Real> col(1, rows, storage, Role::kPositive);
    const Operand<Real> all(1, rows * cols, storage);
    UPDATES(MulColsVec(row.vector()), old(r, c) * row(c));
    UPDATES(MulRowsVec(col.vector()), old(r, c) * col(r));
    UPDATES(DivRowsVec(col.vector()), old(r, c) / col(r));
    BLENDS_MATRIX(AddVecToRows(2, row.vector(), beta), 2 * row(c), 2);
    BLENDS_MATRIX(AddVecToCols(2, col.vector(), beta), 2 * col(r), 2);
    UPDATES(AddVecVec(2, col.vector(), row.vector()),
            old(r, c) + 2 * col(r) * row(c));
    SETS(CopyRowsFromVec(row.vector()), row(c));
    SETS(CopyRowsFromVec(all.vector()), all(r * cols + c));
    if (cols == 0) continue;
    UPDATES(CopyColFromVec(col.vector(), cols / 2),
            c == cols / 2 ? col(r) : old(r, c));
  }
}

TEMPLATE_TEST_CASE("matrix copies", "", float, double) {
  EACH_CASE {
    for (const auto trans : {kNoTrans, kTrans}) {
      const auto a = Shaped<Real>(rows, cols, trans, storage);
      const auto other = Shaped<OtherThan<Real>>(rows, cols, trans, storage);
      SETS(CopyFromMat(a.matrix(), trans), a.At(r, c, trans));
      SETS(CopyFromMat(other.matrix(), trans), other.At(r, c, trans));
      UPDATES(AddMat(2, a.matrix(), trans), old(r, c) + 2 * a.At(r, c, trans));
    }

    const Operand<Real> source(4, cols, storage);
    std::vector<int> from(rows);
    for (int r = 0; r < rows; ++r) from[r] = (r * 3 + 2) % 5 - 1;
    const CuArray<int> indexes(from);
    const auto picked = [&](int r, int c) {
      return from[r] < 0 ? 0 : source(from[r], c);
    };
    SETS(CopyRows(source.matrix(), indexes), picked(r, c));
    UPDATES(AddRows(2, source.matrix(), indexes), old(r, c) + 2 * picked(r, c));

    const int stride = cols + 3;
    std::vector<Real> host(rows * stride);
    for (std::size_t i = 0; i < host.size(); ++i) host[i] = i;
    SETS(CopyFromHost(host.data(), stride), r * stride + c);
    const Operand<Real> a(rows, cols, storage);
    std::vector<Real> expected = host;
    for (int i = 0; i < rows * stride; ++i) {
      if (i % stride < cols) expected[i] = a(i / stride, i % stride);
    }
    a.matrix().CopyToHost(host.data(), stride);
    REQUIRE(host == expected);
  }
}

TEMPLATE_TEST_CASE("softmax and its derivatives", "", float, double) {
  EACH_CASE {
    const Operand<Real> a(rows, cols, storage);
    const Operand<Real> d(rows, cols, storage);
    const std::vector<double> norm = LogSumExps(a, rows, cols);
    SETS(SoftMaxPerRow(a.matrix()), std::exp(a(r, c) - norm[r]));
    SETS(LogSoftMaxPerRow(a.matrix()), a(r, c) - norm[r]);

    std::vector<double> dot(rows), sum(rows);
    for (int r = 0; r < rows; ++r) {
      dot[r] = SumOf(cols, [&](int c) { return a(r, c) * d(r, c); });
      sum[r] = SumOf(cols, [&](int c) { return d(r, c); });
    }
    EXPECT_MATRIX(kRecycled, DiffSoftmaxPerRow(a.matrix(), d.matrix()),
                  a(r, c) * (d(r, c) - dot[r]), 4 * cols);
    EXPECT_MATRIX(kRecycled, DiffLogSoftmaxPerRow(a.matrix(), d.matrix()),
                  d(r, c) - std::exp(a(r, c)) * sum[r], 16 * cols);

    // In place, and too large to exponentiate as they stand.
    const Operand<Real> big(rows, cols, storage, Role::kUpdated);
    const std::vector<double> big_norm = LogSumExps(big, rows, cols);
    big.matrix().Add(1000);
    big.matrix().ApplyLogSoftMaxPerRow();
    big.Expect(
        "ApplyLogSoftMaxPerRow",
        [&](int r, int c) { return big(r, c) - big_norm[r]; }, 10000);
  }
}

TEMPLATE_TEST_CASE("products", "", float, double) {
  EACH_CASE {
    for (const auto ta : {kNoTrans, kTrans}) {
      const auto m = Shaped<Real>(rows, cols, ta, storage);
      const Operand<Real> x(1, cols, storage);
      BLENDS_VECTOR(
          rows, AddMatVec(2, m.matrix(), ta, x.vector(), beta),
          2 * SumOf(cols, [&](int k) { return m.At(i, k, ta) * x(k); }),
          16 * cols);
      for (const auto tb : {kNoTrans, kTrans}) {
        for (const int inner : {0, 3}) {
          const auto a = Shaped<Real>(rows, inner, ta, storage);
          const auto b = Shaped<Real>(inner, cols, tb, storage);
          BLENDS_MATRIX(
              AddMatMat(2, a.matrix(), ta, b.matrix(), tb, beta),
              2 * SumOf(inner,
                        [&](int k) { return a.At(r, k, ta) * b.At(k, c, tb); }),
              inner);
        }
      }
    }
  }
}

template <class Real>
void CheckFolds(int rows, int cols, Storage storage) {
  CAPTURE(rows, cols, storage);
  const Operand<Real> a(rows, cols, storage);
  const auto am = a.matrix();
  BLENDS_VECTOR(cols, AddRowSumMat(2, am, beta),
                2 * SumOf(rows, [&](int r) { return a(r, i); }), rows);
  BLENDS_VECTOR(rows, AddColSumMat(2, am, beta),
                2 * SumOf(cols, [&](int c) { return a(i, c); }), cols);
  BLENDS_VECTOR(rows, AddDiagMat2(2, am, kNoTrans, beta),
                2 * SumOf(cols, [&](int c) { return a(i, c) * a(i, c); }),
                cols);
  BLENDS_VECTOR(cols, AddDiagMat2(2, am, kTrans, beta),
                2 * SumOf(rows, [&](int r) { return a(r, i) * a(r, i); }),
                rows);

  double sum = 0, squares = 0, max = -INFINITY, min = INFINITY;
  for (int i = 0; i < rows * cols; ++i) {
    const double x = a(i / cols, i % cols);
    sum += x;
    squares += x * x;
    max = std::max(max, x);
    min = std::min(min, x);
  }
  CHECK(Near(am.Sum(), sum, rows * cols));
  CHECK(Near(am.FrobeniusNorm(), std::sqrt(squares), rows * cols));
  CHECK(am.Max() == max);
  CHECK(am.Min() == min);
}

TEMPLATE_TEST_CASE("sums, extremes and traces", "", float, double) {
  EACH_CASE {
    CheckFolds<Real>(rows, cols, storage);
    for (const auto tb : {kNoTrans, kTrans}) {
      const auto b = Shaped<Real>(cols, rows, tb, storage);
      for (const auto ta : {kNoTrans, kTrans}) {
        const auto a = Shaped<Real>(rows, cols, ta, storage);
        const auto diagonal = [&](int i) {
          return SumOf(cols,
                       [&](int k) { return a.At(i, k, ta) * b.At(k, i, tb); });
        };
        BLENDS_VECTOR(rows,
                      AddDiagMatMat(2, a.matrix(), ta, b.matrix(), tb, beta),
                      2 * diagonal(i), 4 * cols);
        if (ta == kTrans) continue;
        CHECK(Near(TraceMatMat(a.matrix(), b.matrix(), tb),
                   SumOf(rows, diagonal), rows * cols));
      }
    }
  }
}

TEST_CASE("rows and columns that take several chunks") {
  RequireBackend();
  for (const Storage storage : {Storage::kPadded, Storage::kUnaligned}) {
    CheckFolds<float>(2, 16390, storage);
    CheckFolds<double>(700, 5, storage);
  }
  CheckFolds<float>(65537 + 256, 1, Storage::kPacked);  // Three launches.
}

TEMPLATE_TEST_CASE("vector operations", "", float, double) {
#define SETS_VECTOR(call, value) EXPECT_VECTOR(kRecycled, dim, call, value, 1)
#define UPDATES_VECTOR(call, value) EXPECT_VECTOR(kUpdated, dim, call, value, 1)
  EACH_CASE {
    const int dim = rows * cols;
    const Operand<Real> a(1, dim, storage);
    const Operand<Real> p(1, dim, Storage::kPacked, Role::kPositive);
    const Operand<OtherThan<Real>> other(1, dim, storage);
    const auto av = a.vector();
    const auto pv = p.vector();
    SETS_VECTOR(SetZero(), 0);
    SETS_VECTOR(Set(3), 3);
    SETS_VECTOR(CopyFromVec(av), a(i));
    SETS_VECTOR(CopyFromVec(other.vector()), other(i));
    SETS_VECTOR(CopyFromVec(Values(av)), a(i));
    UPDATES_VECTOR(Add(1), old(i) + 1);
    UPDATES_VECTOR(Scale(3), old(i) * 3);
    UPDATES_VECTOR(MulElements(av), old(i) * a(i));
    UPDATES_VECTOR(DivElements(pv), old(i) / p(i));
    UPDATES_VECTOR(InvertElements(), 1 / old(i));
    UPDATES_VECTOR(ApplyPow(3), std::pow(old(i), 3));
    UPDATES_VECTOR(ApplyExp(), std::exp(old(i)));
    UPDATES_VECTOR(ApplyLog(), std::log(old(i)));
    UPDATES_VECTOR(ApplyFloor(0), std::max(old(i), 0.0));
    UPDATES_VECTOR(ApplyCeiling(0), std::min(old(i), 0.0));
    BLENDS_VECTOR(dim, AddVec(2, av, beta), 2 * a(i), 2);
    BLENDS_VECTOR(dim, AddVec(2, other.vector(), beta), 2 * other(i), 2);
    BLENDS_VECTOR(dim, AddVecVec(2, av, pv, beta), 2 * a(i) * p(i), 2);

    const Operand<Real> m(rows, cols, storage);
    SETS_VECTOR(CopyRowsFromMat(m.matrix()), m(i / cols, i % cols));
    CHECK(Near(av.Sum(), SumOf(dim, [&](int i) { return a(i); }), dim));
    CHECK(Near(VecVec(av, pv), SumOf(dim, [&](int i) { return a(i) * p(i); }),
               dim));
    CHECK(Near(VecVec(av, other.vector()),
               SumOf(dim, [&](int i) { return a(i) * other(i); }), dim));
    if (dim == 0) continue;

    EXPECT_VECTOR(kRecycled, rows, CopyColFromMat(m.matrix(), cols - 1),
                  m(i, cols - 1), 1);
    const std::vector<Real> values = Values(av);
    CHECK(av.Max() == *std::max_element(values.begin(), values.end()));
    CHECK(av.Min() == *std::min_element(values.begin(), values.end()));
    const double norm = LogSumExps(a, 1, dim)[0];
    CuVector<Real> soft(av), log_soft(av), floored(av), ceiled(av);
    soft.ApplySoftMax();
    log_soft.ApplyLogSoftMax();
    CHECK(Near<Real>(soft(dim - 1), std::exp(a(dim - 1) - norm)));
    CHECK(Near<Real>(log_soft(dim - 1), a(dim - 1) - norm));
    int below = -1, above = -1;
    floored.ApplyFloor(values[0], &below);
    ceiled.ApplyCeiling(values[0], &above);
    CHECK(below == SumOf(dim, [&](int i) { return a(i) < a(0); }));
    CHECK(above == SumOf(dim, [&](int i) { return a(i) > a(0); }));
  }
}

TEMPLATE_TEST_CASE("random numbers", "", float, double) {
  RequireBackend();
  using Real = TestType;
  const int rows = 150, cols = 133;
  const double count = rows * cols;
  CuMatrix<Real> normal(rows, cols), next(rows, cols), uniform(rows, cols);
  SetRandomSeed(5);
  normal.SetRandn();
  next.SetRandn();
  uniform.SetRandUniform();
  // Each bound is four standard errors or more.
  CHECK(std::abs(normal.Sum() / count) < 0.03);
  CHECK(std::abs(TraceMatMat(normal, normal, kTrans) / count - 1) < 0.04);
  CHECK(std::abs(TraceMatMat(normal, next, kTrans) / count) < 0.03);
  next.Pow(normal, 4);
  CHECK(std::abs(next.Sum() / count - 3) < 0.3);
  CHECK(std::abs(uniform.Sum() / count - 0.5) < 0.01);
  CHECK(uniform.Min() > 0);
  CHECK(uniform.Max() < 1);

  const std::vector<Real> values = Values(normal);
  for (const Storage storage : {Storage::kUnaligned, Storage::kPacked}) {
    SetRandomSeed(5);
    SETS(SetRandn(), values[r * cols + c]);
    SetRandomSeed(5);
    EXPECT_VECTOR(kRecycled, 99, SetRandn(), values[i], 1);
  }
}

TEST_CASE("NaN is not hidden") {
  RequireBackend();
  for (int at = 0; at < 6; ++at) {
    CuMatrix<float> m(2, 3);
    m(at / 3, at % 3) = NAN;
    m.ApplyFloor(1);
    CHECK(std::isnan(m.Max()));
    CHECK(std::isnan(m.Min()));
  }
}

TEST_CASE("offsets beyond 2^31 elements") {
  RequireBackend();
  constexpr int kStride = (1 << 30) + 4;
  constexpr std::size_t kBytes = sizeof(float) * (2 * std::size_t{kStride} + 8);
  CuMemoryAllocator allocator;
  if (!allocator.CanAllocate(kBytes)) {
    WARN("skipped: the device has no room for 8 GiB");
    return;
  }
  CuSubMatrix<float> wide(static_cast<float*>(allocator.Malloc(kBytes)), 3, 2,
                          kStride, allocator);
  wide.CopyFromHost(Floats{1, 2, 3, 4, 5, 6}.data(), 2);
  wide.Scale(2);
  CHECK(Values(wide) == Floats{2, 4, 6, 8, 10, 12});
  CHECK(wide.Sum() == 42);
  CHECK(wide(2, 1) == 12);
  CHECK(Values(CuMatrix<float>(wide, kTrans)) == Floats{2, 6, 10, 4, 8, 12});
  CuVector<float> sums(2);
  sums.AddRowSumMat(1, wide);
  CHECK(Values(sums) == Floats{18, 24});
  wide.CopyRows(wide, CuArray<int>(std::vector{2, 2, 0}));
  CHECK(Values(wide) == Floats{10, 12, 10, 12, 2, 4});
  wide.ApplySoftMaxPerRow();
  CHECK(Near<float>(wide(2, 0), 1 / (1 + std::exp(2.0))));
  allocator.Free(wide.Data());
}

}  // namespace
}  // namespace cucache::test
