// Operands that know what they and their surroundings ought to hold.
#pragma once

#include <cucache/matrix.h>

#include <functional>
#include <vector>

namespace cucache::test {

// Set by the emulated grid, in programs that link it.
inline bool grid_is_emulated = false;

// Ends the program as skipped if the backend is CUDA and nothing runs kernels.
void RequireBackend();
bool OnHost();

enum class Storage {
  kPadded,     // Every row aligned, as in a CuMatrix.
  kUnaligned,  // At an odd offset, with an odd stride.
  kPacked,     // No gap between rows.
};

enum class Role {
  kInput,     // Values in (-2, 2), with NaN all around.
  kPositive,  // The same in (0.25, 2.25).
  kUpdated,   // Values in (-2, 2), among finite ones that any arithmetic
              // changes.
  kRecycled,  // NaN, among those.
};

struct Case {
  int rows;
  int cols;
  Storage storage;
};
// Empty, tiny and odd shapes, and some that span several tiles, in each
// Storage.
const std::vector<Case>& Cases();

using Reference = std::function<double(int r, int c)>;

template <class Real>
class Operand {
 public:
  Operand(int rows, int cols, Storage storage, Role role = Role::kInput);

  CuSubMatrix<Real> matrix() const;
  CuSubVector<Real> vector() const { return matrix().Row(0); }
  // What it held at first.
  double operator()(int r, int c) const { return first_[Place(r, c)]; }
  double operator()(int i) const { return (*this)(0, i); }
  double At(int r, int c, MatrixTransposeType trans) const {
    return trans == kTrans ? (*this)(c, r) : (*this)(r, c);
  }

  // Checks the values, allowing for the rounding of sums of `terms`, and that
  // nothing around them changed.
  void Expect(const char* what, const Reference& reference,
              int terms = 1) const;
  void ExpectUnchanged() const;

 private:
  int Place(int r, int c) const { return offset_ + r * stride_ + c; }

  int rows_, cols_, stride_, offset_;
  std::vector<Real> first_;
  CuVector<Real> block_;
};

template <class Real>
bool Near(Real actual, double expected, int terms = 1);

inline double SumOf(int count, const std::function<double(int)>& term) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += term(i);
  return sum;
}

template <class Real>
std::vector<Real> Values(const CuMatrixBase<Real>& m) {
  std::vector<Real> values(std::size_t{1} * m.NumRows() * m.NumCols());
  m.CopyToHost(values.data(), m.NumCols());
  return values;
}
template <class Real>
std::vector<Real> Values(const CuVectorBase<Real>& v) {
  std::vector<Real> values;
  v.CopyToVec(&values);
  return values;
}

inline CuMatrix<float> Matrix(int rows, int cols,
                              const std::vector<float>& values,
                              const Placement& placement = {}) {
  CuMatrix<float> m(placement, rows, cols, kUndefined);
  m.CopyFromHost(values.data(), cols);
  return m;
}

using Floats = std::vector<float>;

}  // namespace cucache::test
