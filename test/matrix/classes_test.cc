// Ownership, views, bad input, temporaries and the example's network.
#include <cucache/driver.h>

#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "matrix/example/network.h"
#include "test/matrix/operand.h"
#include "test/support/catch.h"

namespace cucache::test {
namespace {

struct Fixture {
  Fixture() { RequireBackend(); }
};

CuAllocatorOptions Limited(std::size_t limit) {
  CuAllocatorOptions options;
  options.limit = limit;
  return options;
}

Floats Counting(int count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 1.0F);
  return values;
}

TEST_CASE_METHOD(Fixture, "a matrix is a pitched block of its allocator") {
  CuMemoryAllocator allocator;
  const Stream stream(allocator);
  {
    CuMatrix<float> m({allocator, stream}, 3, 5);
    CHECK(allocator.FindBlock(m.Data()));
    CHECK(m.Stride() * sizeof(float) == allocator.PitchAlignment());
    CHECK(m.RowData(2) == m.Data() + 2 * m.Stride());
    CHECK(m.Dim().cols == 5);
    CHECK(m.Row(1).placement().stream() == stream);
    CHECK(allocator.FindBlock(CuMatrix<double>(m).Data()));
    m.Resize(3, 5, kUndefined, kStrideEqualNumCols);
    CHECK(m.Stride() == 5);
    CHECK(allocator.FindBlock(m.Data()));
    CHECK(CuMatrix<float>(allocator, 0, 7).Data() == nullptr);
    CHECK(allocator.GetStats().live_blocks == 1);
  }
  CHECK(allocator.GetStats().live_blocks == 0);
}

TEST_CASE_METHOD(Fixture, "recycled NaN is zeroed, and padding left alone") {
  CuMemoryAllocator allocator;
  const auto whole = [&](const CuMatrix<float>& m) {
    return CuSubMatrix<float>(m.Data(), 3, m.Stride(), m.Stride(), allocator);
  };
  const float* block = nullptr;
  {
    const CuMatrix<float> old(allocator, 3, 5, kUndefined);
    whole(old).Set(NAN);
    block = old.Data();
  }
  const CuMatrix<float> m(allocator, 3, 5);
  REQUIRE(m.Data() == block);
  const Floats values = Values(whole(m));
  for (std::size_t i = 0; i < values.size(); ++i) {
    REQUIRE((i % m.Stride() < 5 ? values[i] == 0 : std::isnan(values[i])));
  }
}

TEST_CASE_METHOD(Fixture, "moves keep the block, and copies do not") {
  CuMatrix<float> a = Matrix(2, 3, Counting(6));
  const float* block = a.Data();
  CuMatrix<float> b(std::move(a));
  CHECK(b.Data() == block);
  a = b;
  CHECK(a.Data() != block);
  CHECK(SameDim(a, b));
  a.Scale(2);
  a.Swap(&b);
  CHECK(a.Data() == block);
  CHECK(Values(a) == Counting(6));
  b = std::move(a);
  CHECK(b.Data() == block);
  b.Transpose();
  CHECK(Values(b) == Floats{1, 4, 2, 5, 3, 6});
  b = b.RowRange(1, 2);
  CHECK(Values(b) == Floats{2, 5, 3, 6});

  CuVector<float> v = b.Row(1);
  block = v.Data();
  CuVector<float> w(std::move(v));
  CHECK(w.Data() == block);
  v = w;
  w = w.Range(1, 1);
  CHECK(Values(v) == Floats{3, 6});
  CHECK(Values(w) == Floats{6});
}

TEST_CASE_METHOD(Fixture, "Resize zeroes, or keeps what fits") {
  CuMatrix<float> m = Matrix(2, 3, Counting(6));
  CuVector<float> v = m.Row(1);
  m.Resize(3, 2, kCopyData);
  CHECK(Values(m) == Floats{1, 2, 4, 5, 0, 0});
  m.Resize(3, 2);
  CHECK(Values(m) == Floats(6));
  v.Resize(4, kCopyData);
  CHECK(Values(v) == Floats{4, 5, 6, 0});
  v.Resize(4);
  CHECK(Values(v) == Floats(4));
}

TEST_CASE_METHOD(Fixture, "a failed Resize leaves a valid matrix") {
  CuMemoryAllocator allocator(Limited(32 << 20));
  CuMatrix<float> m = Matrix(1, 2, {1, 2}, allocator);
  CHECK_THROWS_WITH(m.Resize(-1, 2), Says("cannot be -1 x 2"));
  CHECK_THROWS_AS(m.Resize(9000, 9000, kCopyData), OutOfMemory);
  CHECK(Values(m) == Floats{1, 2});
  CHECK_THROWS_AS(m.Resize(9000, 9000), OutOfMemory);
  CHECK((m.NumRows() == 0 && m.NumCols() == 0 && m.Data() == nullptr));
  CHECK_THROWS_AS(CuMatrix<double>(allocator, INT32_MAX, 1 << 30 | 1,
                                   kUndefined, kStrideEqualNumCols),
                  SizeOverflow);
  CHECK_THROWS_WITH(CuVector<float>(-3), Says("cannot have -3"));

  // The workspace of a product fits under the limit too.
  m.Resize(2, 2);
  m.AddMatMat(1, Matrix(2, 1, {1, 2}), kNoTrans, Matrix(1, 2, {3, 4}), kNoTrans,
              1);
  CHECK(Values(m) == Floats{3, 4, 6, 8});
  CHECK(allocator.GetStats().live_blocks == 1);
}

TEST_CASE_METHOD(Fixture, "elements are read and written") {
  CuMatrix<float> m = Matrix(2, 2, Counting(4));
  m(0, 1) = 7;
  m(1, 0) += 10;
  m(1, 1) = m(0, 1);
  m.Row(0)(0) -= 3;
  CHECK(Values(m) == Floats{-2, 7, 13, 7});
  CHECK(std::as_const(m)(1, 0) == 13);
}

TEST_CASE_METHOD(Fixture, "arrays") {
  using Ints = std::vector<int>;
  const auto values = [](const CuArray<int>& array) {
    Ints ints;
    array.CopyToVec(&ints);
    return ints;
  };
  CuArray<int> a(Ints{4, 5, 6});
  CuArray<int> b = a;
  a.Resize(4, kCopyData);
  CHECK(values(a) == Ints{4, 5, 6, 0});
  b.Set(9);
  CHECK(values(b) == Ints{9, 9, 9});
  const int* block = b.Data();
  a = std::move(b);
  CHECK(a.Data() == block);
  a.SetZero();
  CHECK(values(a) == Ints{0, 0, 0});
  a = Ints{};
  CHECK(values(a).empty());

  Ints large(3 << 20);  // Uploaded in several pieces.
  for (std::size_t i = 0; i < large.size(); i += 1021) large[i] = i;
  CHECK((values(CuArray<int>(large)) == large));
}

TEST_CASE_METHOD(Fixture, "mismatched shapes are named, and change nothing") {
  CuMatrix<float> m = Matrix(2, 3, Counting(6));
  CuVector<float> v = m.Row(0);
  const CuMatrix<float> x(4, 5);
  const CuVector<float> y(7);
#define REFUSED(call, shapes) CHECK_THROWS_WITH(call, Says(shapes))
  REFUSED(m.AddMat(1, x), "AddMat: dimensions do not match: 2 x 3, 4 x 5");
  REFUSED(m.AddMat(1, m, kTrans), "2 x 3, 2 x 3 transposed");
  REFUSED(m.AddMatMat(1, x, kTrans, x, kNoTrans, 0),
          "2 x 3, 4 x 5 transposed, 4 x 5");
  REFUSED(
      m.AddMatMat(1, x.RowRange(0, 2), kNoTrans, x.ColRange(0, 3), kNoTrans, 0),
      "2 x 3, 2 x 5, 4 x 3");
  REFUSED(m.CopyFromMat(x), "2 x 3, 4 x 5");
  REFUSED(m.MulElements(x), "2 x 3, 4 x 5");
  REFUSED(m.Sigmoid(x), "2 x 3, 4 x 5");
  REFUSED(m.SoftMaxPerRow(x), "2 x 3, 4 x 5");
  REFUSED(m.DiffSoftmaxPerRow(m, x), "2 x 3, 4 x 5");
  REFUSED(m.AddMatMatElements(1, m, x, 0), "2 x 3, 4 x 5");
  REFUSED(m.CopyRows(m, CuArray<int>(3)), "2 x 3, vector of 3");
  REFUSED(m.CopyRowsFromVec(y), "2 x 3, vector of 7");
  REFUSED(m.AddVecToRows(1, y), "2 x 3, vector of 7");
  REFUSED(m.MulRowsVec(v), "2 x 3, vector of 3");
  REFUSED(m.AddVecVec(1, v, v), "2 x 3, vector of 3");
  REFUSED(m.CopyFromHost(Floats(6).data(), 2), "stride of 2");
  REFUSED(TraceMatMat(m, m), "2 x 3, 2 x 3");
  REFUSED(v.AddVec(1, y), "vector of 3, vector of 7");
  REFUSED(v.AddVecVec(1, v, y, 0), "vector of 3, vector of 7");
  REFUSED(v.CopyFromVec(Floats(2)), "vector of 3, vector of 2");
  REFUSED(v.CopyRowsFromMat(m), "vector of 3, 2 x 3");
  REFUSED(v.AddRowSumMat(1, x), "vector of 3, 4 x 5");
  REFUSED(v.AddColSumMat(1, m), "vector of 3, 2 x 3");
  REFUSED(v.AddDiagMat2(1, m, kNoTrans, 0), "vector of 3, 2 x 3");
  REFUSED(v.AddMatVec(1, m, kTrans, y, 0), "2 x 3 transposed, vector of 7");
  REFUSED(VecVec(v, y), "vector of 3, vector of 7");

  REFUSED(m.RowRange(1, 2), "row range [1, 3) is out of bounds: there are 2");
  REFUSED(m.ColRange(-1, 2), "column range [-1, 1)");
  REFUSED(m.Range(1, INT32_MAX, 0, 1), "row range");
  REFUSED(m.Row(2), "row 2 is out of bounds");
  REFUSED(m(0, 3), "column 3 is out of bounds");
  REFUSED(v.Range(2, -1), "element range");
  REFUSED(v(3), "element 3 is out of bounds");
  CHECK(Values(m) == Counting(6));
  CHECK(Values(v) == Counting(3));
}

TEST_CASE_METHOD(Fixture, "a row index past the end reads nothing") {
  CuMatrix<float> m(2, 1);
  const CuMatrix<float> source = Matrix(2, 1, {5, 6});
  const CuArray<int> indexes(std::vector{1, 2});
  if (OnHost()) {
    REFUSED(m.CopyRows(source, indexes), "row 2 is out of bounds");
    CHECK(Values(m) == Floats{0, 0});
  } else {
    m.CopyRows(source, indexes);
    CHECK(m(0, 0) == 6);
    CHECK(std::isnan(m.Row(1).Sum()));
  }
}

TEST_CASE_METHOD(Fixture,
                 "a product refuses exactly the outputs that overlap") {
  CuVector<float> block(64);
  const CuMatrix<float> zeros(4, 4);
  std::mt19937 random;
  const auto view = [&](int rows, int cols, std::set<int>* cells) {
    const int offset = random() % 16;
    const int stride = cols + random() % 8;
    for (int i = 0; i < rows * cols; ++i) {
      cells->insert(offset + i / cols * stride + i % cols);
    }
    return CuSubMatrix<float>(block.Data() + offset, rows, cols, stride);
  };
  for (int round = 0; round < 2000; ++round) {
    const int rows = 1 + random() % 4, cols = 1 + random() % 3,
              k = 1 + random() % 3;
    std::set<int> cells;
    auto out = view(rows, cols, &cells);
    const auto in = view(k, cols, &cells);
    bool refused = false;
    try {
      out.AddMatMat(1, zeros.Range(0, rows, 0, k), kNoTrans, in, kNoTrans, 0);
    } catch (const InvalidArgument&) {
      refused = true;
    }
    REQUIRE(refused == (static_cast<int>(cells.size()) < (rows + k) * cols));
  }

  CuMatrix<float> m = Matrix(2, 2, Counting(4));
  const CuVector<float> v(2);
  REFUSED(m.AddMatMat(1, m, kTrans, zeros.Range(0, 2, 0, 2), kNoTrans, 0),
          "overlaps");
  REFUSED(m.Row(0).AddMatVec(1, m, kNoTrans, v, 0), "overlaps");
  REFUSED(m.AddVecVec(1, v, m.Row(1)), "overlaps");
  CHECK(Values(m) == Counting(4));
}

TEST_CASE_METHOD(Fixture, "other operations read what overlaps as it was") {
  CuMatrix<float> m = Matrix(2, 2, Counting(4));
  m.AddMat(1, m, kTrans);
  CHECK(Values(m) == Floats{2, 5, 5, 8});
  m.AddVecToRows(-1, m.Row(0));
  CHECK(Values(m) == Floats{0, 0, 3, 3});
  m.Row(1).AddColSumMat(1, m, 0);
  CHECK(Values(m) == Floats{0, 0, 0, 6});

  CuMatrix<float> line = Matrix(1, 3000, Counting(3000));
  line.ColRange(1, 2999).CopyFromMat(line.ColRange(0, 2999));
  CHECK((Values(line.ColRange(1, 2999)) == Counting(2999)));
}

TEST_CASE_METHOD(Fixture, "temporaries share memory, and survive Pack") {
  const auto strategy = GENERATE(
      PackStrategy::kTrivial, PackStrategy::kZeroOffset, PackStrategy::kOffset);
  CuMemoryAllocator allocator;
  const Stream stream(allocator);
  VirtualManager manager(allocator, stream, strategy);
  const CuMatrix<float> ordinary(allocator, 3, 3);
  // Smallest first, so that Pack has something to gain.
  CuVirtualMatrix<float> a(manager, 5, 3);
  CuVirtualVector<float> v(manager, 3, {a, ordinary, ordinary.Row(0)});
  CuVirtualMatrix<float> made(manager, 50, 3, {v.Range(1, 1)});
  const auto top = made.RowRange(1, 2);
  CuVirtualMatrix<float> b = std::move(made);
  const auto real_bytes = [&] {
    return manager.GetStats().real_blocks.total_bytes;
  };
  const std::size_t unpacked = real_bytes();

  for (const bool packed : {false, true}) {
    if (packed) manager.Pack();
    CHECK(b.Stride() == ordinary.Stride());
    CHECK(reinterpret_cast<std::uintptr_t>(b.Data()) %
              allocator.PitchAlignment() ==
          0);
    CHECK(top.Data() == b.RowData(1));
    v.Set(1);
    a.Set(2);
    v.AddRowSumMat(1, a);
    b.CopyRowsFromVec(v);
    b.Scale(2);
    CHECK(Values(v) == Floats(3, 11));
    CHECK(Values(top) == Floats(6, 22));
  }
  CHECK((real_bytes() < unpacked) == (strategy != PackStrategy::kTrivial));
  b = {};
  CHECK(manager.GetStats().virtual_buffers.count == 2);

  VirtualManager other(allocator, stream);
  CHECK_THROWS_AS(CuVirtualVector<float>(other, 3, {a}), InvalidArgument);
  CHECK_THROWS_AS(CuVirtualMatrix<float>(other, 3, -1), InvalidArgument);
}

TEST_CASE_METHOD(Fixture, "temporaries can be declared by lifetime") {
  VirtualManager manager;
  auto a = CuVirtualMatrix<double>::Declare(manager, 8, 64, {0, 1});
  auto v = CuVirtualVector<double>::Declare(manager, 64, {1, 2});
  auto b = CuVirtualMatrix<double>::Declare(manager, 8, 64, {2, 3});
  CHECK_THROWS_AS(a.Set(1), InvalidArgument);
  manager.Commit();
  CHECK(manager.GetStats().real_blocks.total_bytes <
        2 * 8 * 64 * sizeof(double));
  a.Set(1);
  v.AddRowSumMat(1, a, 0);
  b.CopyRowsFromVec(v);
  CHECK(b.Sum() == 8 * 8 * 64);
}

TEST_CASE_METHOD(Fixture, "the example's gradients match finite differences") {
  SetRandomSeed(1);
  VirtualManager manager;
  example::Network<double> network(manager, {3, 4, 3, 4, 2}, 9);
  manager.Pack();
  CuMatrix<double> input(5, 3), targets(5, 2);
  input.SetRandn();
  for (int r = 0; r < 5; ++r) targets(r, r % 2) = 1;

  const auto check = [&](CuSubVector<double> values,
                         const CuVectorBase<double>& gradient) {
    constexpr double kStep = 1e-5;
    network.Backprop(input, targets);
    const std::vector<double> slopes = Values(gradient);
    for (int i = 0; i < values.Dim(); ++i) {
      values(i) += kStep;
      const double above = network.Backprop(input, targets);
      values(i) -= 2 * kStep;
      const double below = network.Backprop(input, targets);
      values(i) += kStep;
      CHECK(std::abs(slopes[i]) > 1e-6);
      CHECK(std::abs((above - below) / (2 * kStep) - slopes[i]) < 1e-8);
    }
  };
  for (auto& layer : network.layers()) {
    check(layer.bias.Range(0, layer.bias.Dim()), layer.bias_gradient);
    for (int r = 0; r < layer.weights.NumRows(); ++r) {
      check(layer.weights.Row(r), layer.weights_gradient.Row(r));
    }
  }
}

}  // namespace
}  // namespace cucache::test
