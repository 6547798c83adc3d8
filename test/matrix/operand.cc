#include "test/matrix/operand.h"

#include <cucache/driver.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <random>

#include "test/support/catch.h"
#include "tools/standin/standin.h"

namespace cucache::test {

bool OnHost() {
  return DefaultAllocator().driver()->backend() == Backend::kSim;
}

void RequireBackend() {
  if (OnHost() || grid_is_emulated) return;
  std::string why_not = "the stand-in libcudart cannot run nvcc's kernels";
  if (!standin::Present() && CudaAvailable(&why_not)) return;
  std::printf("skipped: %s\n", why_not.c_str());
  std::fflush(stdout);
  std::_Exit(77);
}

const std::vector<Case>& Cases() {
  static const std::vector<Case> cases = [] {
    std::vector<Case> all;
    for (const auto& [rows, cols] : {std::pair{0, 0},
                                     {0, 5},
                                     {3, 0},
                                     {1, 1},
                                     {1, 37},
                                     {37, 1},
                                     {5, 7},
                                     {8, 16},
                                     {33, 35},
                                     {2, 1031},
                                     {259, 3}}) {
      for (const Storage storage :
           {Storage::kPadded, Storage::kUnaligned, Storage::kPacked}) {
        all.push_back({rows, cols, storage});
      }
    }
    return all;
  }();
  return cases;
}

template <class Real>
bool Near(Real actual, double expected, int terms) {
  if (std::isnan(expected)) return std::isnan(actual);
  const double slack = 16 * std::numeric_limits<Real>::epsilon() *
                       (1 + std::abs(expected)) * std::sqrt(terms + 1.0);
  return actual == expected || std::abs(actual - expected) <= slack;
}

template <class Real>
Operand<Real>::Operand(int rows, int cols, Storage storage, Role role)
    : rows_(rows),
      cols_(cols),
      stride_(storage == Storage::kPadded      ? cols / 4 * 4 + 4
              : storage == Storage::kUnaligned ? (cols + 2) | 1
                                               : cols),
      offset_(storage == Storage::kUnaligned ? 5 : 8) {
  static std::minstd_rand random;
  const bool input = role == Role::kInput || role == Role::kPositive;
  first_.assign(Place(rows, 0) + 16, input ? NAN : -7.125);
  for (int r = 0; r < rows; ++r) {
    for (int c = 0; c < cols; ++c) {
      const double unit = random() / static_cast<double>(random.max());
      first_[Place(r, c)] = role == Role::kRecycled   ? NAN
                            : role == Role::kPositive ? 0.25 + 2 * unit
                                                      : 4 * unit - 2;
    }
  }
  block_.Resize(first_.size(), kUndefined);
  block_.CopyFromVec(first_);
}

template <class Real>
CuSubMatrix<Real> Operand<Real>::matrix() const {
  return {block_.Data() + offset_, rows_, cols_, stride_};
}

template <class Real>
void Operand<Real>::Expect(const char* what, const Reference& reference,
                           int terms) const {
  CAPTURE(what, rows_, cols_, stride_, offset_, sizeof(Real));
  std::vector<Real> now = Values(block_);
  for (int r = 0; r < rows_; ++r) {
    for (int c = 0; c < cols_; ++c) {
      Real& value = now[Place(r, c)];
      if (!Near(value, reference(r, c), terms)) {
        FAIL("(" << r << ", " << c << ") is " << value << ", not "
                 << reference(r, c));
      }
      value = first_[Place(r, c)];
    }
  }
  const bool neighbours_untouched =
      std::memcmp(now.data(), first_.data(), sizeof(Real) * now.size()) == 0;
  REQUIRE(neighbours_untouched);
}

template <class Real>
void Operand<Real>::ExpectUnchanged() const {
  const std::vector<Real> now = Values(block_);
  REQUIRE(std::memcmp(now.data(), first_.data(), sizeof(Real) * now.size()) ==
          0);
}

template class Operand<float>;
template class Operand<double>;
template bool Near(float, double, int);
template bool Near(double, double, int);

}  // namespace cucache::test
