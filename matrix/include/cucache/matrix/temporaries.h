// Matrices and vectors over virtual buffers: those that need not coexist share
// memory.
//
//   cucache::VirtualManager manager;
//   cucache::CuVirtualMatrix<float> a(manager, rows, cols);
//   cucache::CuVirtualMatrix<float> b(manager, rows, cols, {a});
//   cucache::CuVirtualMatrix<float> c(manager, rows, cols, {b});
//   manager.Pack();  // Now c may lie on a.
//
// They have the manager's allocator and stream, and start undefined. Pack()
// loses their contents, but they and their views stay valid.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "cucache/matrix/cu_matrix.h"
#include "cucache/matrix/cu_vector.h"
#include "cucache/virtual_manager.h"

namespace cucache {

namespace detail {
struct CUCACHE_API Temporary {
  Temporary() = default;
  Temporary(VirtualManager& manager, MatrixIndexT rows, MatrixIndexT cols,
            std::size_t element_bytes, MatrixStrideType stride_type,
            std::optional<Lifetime> lifetime, const Dependencies& dependencies);

  // On the heap, so that views survive a move of their matrix.
  std::unique_ptr<VirtualBuffer> buffer;
  Location location;
  MatrixDim dim{};
};
}  // namespace detail

// Pitched as a CuMatrix is.
template <class Real>
class CuVirtualMatrix : public CuMatrixBase<Real> {
 public:
  CuVirtualMatrix() = default;
  CuVirtualMatrix(VirtualManager& manager, MatrixIndexT rows, MatrixIndexT cols,
                  const Dependencies& dependencies = {},
                  MatrixStrideType stride_type = kDefaultStride)
      : CuVirtualMatrix(detail::Temporary(manager, rows, cols, sizeof(Real),
                                          stride_type, {}, dependencies)) {}
  // Usable once the manager's Commit() has been called.
  static CuVirtualMatrix Declare(
      VirtualManager& manager, MatrixIndexT rows, MatrixIndexT cols,
      Lifetime lifetime, const Dependencies& dependencies = {},
      MatrixStrideType stride_type = kDefaultStride) {
    return CuVirtualMatrix(detail::Temporary(manager, rows, cols, sizeof(Real),
                                             stride_type, lifetime,
                                             dependencies));
  }

  CuVirtualMatrix(CuVirtualMatrix&& src) noexcept { Swap(&src); }
  CuVirtualMatrix& operator=(CuVirtualMatrix&& src) noexcept {
    CuVirtualMatrix(std::move(src)).Swap(this);
    return *this;
  }
  void Swap(CuVirtualMatrix* other) noexcept {
    this->SwapBase(other);
    buffer_.swap(other->buffer_);
  }

 private:
  explicit CuVirtualMatrix(detail::Temporary made)
      : CuMatrixBase<Real>(made.location, made.dim),
        buffer_(std::move(made.buffer)) {}

  std::unique_ptr<VirtualBuffer> buffer_;
};

template <class Real>
class CuVirtualVector : public CuVectorBase<Real> {
 public:
  CuVirtualVector() = default;
  CuVirtualVector(VirtualManager& manager, MatrixIndexT dim,
                  const Dependencies& dependencies = {})
      : CuVirtualVector(manager, dim, std::nullopt, dependencies) {}
  static CuVirtualVector Declare(VirtualManager& manager, MatrixIndexT dim,
                                 Lifetime lifetime,
                                 const Dependencies& dependencies = {}) {
    return {manager, dim, lifetime, dependencies};
  }

  CuVirtualVector(CuVirtualVector&& src) noexcept { Swap(&src); }
  CuVirtualVector& operator=(CuVirtualVector&& src) noexcept {
    CuVirtualVector(std::move(src)).Swap(this);
    return *this;
  }
  void Swap(CuVirtualVector* other) noexcept {
    this->SwapBase(other);
    buffer_.swap(other->buffer_);
  }

 private:
  CuVirtualVector(VirtualManager& manager, MatrixIndexT dim,
                  std::optional<Lifetime> lifetime,
                  const Dependencies& dependencies) {
    detail::Temporary made(manager, 1, detail::CheckedDim(dim), sizeof(Real),
                           kStrideEqualNumCols, lifetime, dependencies);
    this->location_ = made.location;
    this->dim_ = dim;
    buffer_ = std::move(made.buffer);
  }

  std::unique_ptr<VirtualBuffer> buffer_;
};

}  // namespace cucache
