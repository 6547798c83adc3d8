#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>
#include <utility>
#include <vector>

#include "cucache/matrix/common.h"

namespace cucache {

// A std::vector of indexes or small structs, on the device.
template <class T>
class CuArray {
  static_assert(std::is_trivially_copyable_v<T>, "elements move as bytes");

 public:
  CuArray() = default;
  explicit CuArray(const Placement& placement) : location_{placement} {}
  explicit CuArray(MatrixIndexT dim, MatrixResizeType resize_type = kSetZero)
      : CuArray(Placement(), dim, resize_type) {}
  CuArray(const Placement& placement, MatrixIndexT dim,
          MatrixResizeType resize_type = kSetZero)
      : CuArray(placement) {
    location_.Allocate(sizeof(T) * detail::CheckedDim(dim));
    dim_ = dim;
    if (resize_type != kUndefined) SetZero();
  }
  explicit CuArray(const std::vector<T>& src) : CuArray(Placement(), src) {}
  CuArray(const Placement& placement, const std::vector<T>& src)
      : CuArray(placement) {
    CopyFromVec(src);
  }
  CuArray(const CuArray& src) : CuArray(src.placement()) { CopyFromArray(src); }
  CuArray(CuArray&& src) noexcept : CuArray(src.placement()) { Swap(&src); }
  ~CuArray() { location_.Free(); }

  CuArray& operator=(const CuArray& src) {
    if (this != &src) CopyFromArray(src);
    return *this;
  }
  CuArray& operator=(CuArray&& src) noexcept {
    CuArray(std::move(src)).Swap(this);
    return *this;
  }
  CuArray& operator=(const std::vector<T>& src) {
    CopyFromVec(src);
    return *this;
  }

  MatrixIndexT Dim() const { return dim_; }
  T* Data() { return location_.As<T>(); }
  const T* Data() const { return location_.As<T>(); }
  const Placement& placement() const { return location_.placement; }

  // Fails as CuMatrix::Resize does.
  void Resize(MatrixIndexT dim, MatrixResizeType resize_type = kSetZero) {
    if (detail::CheckedDim(dim) == dim_) {
      if (resize_type == kSetZero) SetZero();
      return;
    }
    if (resize_type != kCopyData) Destroy();
    CuArray resized(placement(), dim, resize_type);
    const MatrixIndexT kept = std::min(dim, dim_);
    detail::CopyBytes(resized.First(kept), First(kept));
    Swap(&resized);
  }
  void Destroy() { CuArray(placement()).Swap(this); }
  void Swap(CuArray* other) noexcept {
    std::swap(location_, other->location_);
    std::swap(dim_, other->dim_);
  }

  void SetZero() { detail::ZeroBytes(First(dim_)); }
  void Set(const T& value) { CopyFromVec(std::vector<T>(dim_, value)); }

  // These three resize their destination.
  void CopyFromVec(const std::vector<T>& src) {
    Resize(detail::CheckedDim(src.size()), kUndefined);
    detail::Upload(First(dim_), src.data(), 0);
  }
  void CopyFromArray(const CuArray& src) {
    Resize(src.dim_, kUndefined);
    detail::CopyBytes(First(dim_), src.First(dim_));
  }
  void CopyToVec(std::vector<T>* dst) const {
    dst->resize(dim_);
    CopyToHost(dst->data());
  }
  void CopyToHost(T* dst) const { detail::Download(First(dim_), dst, 0); }

  // Lets it be named among a temporary's dependencies.
  friend void AddDependencies(const CuArray& self, Dependencies& out) {
    detail::AddLocation(self.location_, out);
  }

 private:
  detail::Region First(MatrixIndexT count) const {
    return {placement(), location_.As<T>(), sizeof(T) * count};
  }

  detail::Location location_;
  MatrixIndexT dim_ = 0;
};

}  // namespace cucache
