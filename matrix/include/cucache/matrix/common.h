// What matrices, vectors and arrays share.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cucache/allocator.h"

namespace cucache {

class Dependencies;

using MatrixIndexT = std::int32_t;

enum MatrixTransposeType { kNoTrans = 111, kTrans = 112 };
// kCopyData keeps what fits in the new shape and zeroes the rest.
enum MatrixResizeType { kSetZero, kUndefined, kCopyData };
enum MatrixStrideType { kDefaultStride, kStrideEqualNumCols };

struct MatrixDim {
  MatrixIndexT rows;
  MatrixIndexT cols;
  MatrixIndexT stride;
};

// The allocator and the stream of a matrix, both of which must outlive it. The
// defaults are the process-wide allocator and the legacy default stream. A
// matrix's own placement also has the device of its memory.
class Placement {
 public:
  constexpr Placement() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  constexpr Placement(CuMemoryAllocator& allocator, StreamRef stream = {})
      : allocator_(&allocator),
        stream_(stream.Or(StreamRef::ThreadDefault())) {}
  constexpr Placement(StreamRef stream)
      : stream_(stream.Or(StreamRef::ThreadDefault())) {}
  Placement(const Stream& stream) : stream_(stream) {}
  // NOLINTEND(google-explicit-constructor)

  CuMemoryAllocator& allocator() const {
    return allocator_ != nullptr ? *allocator_ : DefaultAllocator();
  }
  StreamRef stream() const { return stream_; }

  int device() const {
    return device_ != -1 ? device_ : allocator().DeviceOf(stream_);
  }
  // The same, but it stays with `device` whichever is current.
  Placement On(int device) const {
    Placement fixed = *this;
    fixed.device_ = device;
    return fixed;
  }

  // The allocator's calls. With no stream they keep the default stream's order,
  // as Kaldi's allocator does.
  void* Allocate(std::size_t row_bytes, std::size_t rows = 1,
                 std::size_t* pitch = nullptr,
                 MemoryKind kind = MemoryKind::kDevice) const {
    return allocator().Allocate({row_bytes, rows, 0, kind, device_, stream_},
                                pitch);
  }
  void Free(void* block) const noexcept {
    if (block != nullptr) allocator().FreeNoThrow(block, stream_);
  }

  friend bool operator==(const Placement& a, const Placement& b) {
    return a.allocator_ == b.allocator_ && a.stream_ == b.stream_ &&
           a.device_ == b.device_;
  }

 private:
  CuMemoryAllocator* allocator_ = nullptr;  // Null is the process-wide one.
  StreamRef stream_ = StreamRef::ThreadDefault();
  int device_ = -1;  // -1 is whichever serves the stream.
};

namespace detail {

CUCACHE_API std::uintptr_t AddressOf(const VirtualBuffer& buffer);

// Where an object's first element is. Within a virtual buffer that is an
// offset, so temporaries and their views follow when Pack() moves the buffer.
struct Location {
  Placement placement;
  std::uintptr_t offset = 0;  // From `anchor`, or else from address 0.
  const VirtualBuffer* anchor = nullptr;

  template <class T>
  T* As() const {
    return reinterpret_cast<T*>(
        anchor == nullptr ? offset : AddressOf(*anchor) + offset);
  }
  Location Plus(std::size_t bytes) const {
    return {placement, offset + bytes, anchor};
  }

  // For the classes that own their block, which have no anchor.
  void Allocate(std::size_t row_bytes, std::size_t rows = 1,
                std::size_t* pitch = nullptr) {
    if (row_bytes == 0 || rows == 0) return;
    placement = placement.On(placement.device());
    offset = reinterpret_cast<std::uintptr_t>(
        placement.Allocate(row_bytes, rows, pitch));
  }
  void Free() const noexcept {
    placement.Free(reinterpret_cast<void*>(offset));
  }
};

CUCACHE_API void AddLocation(const Location& location, Dependencies& out);

[[noreturn]] CUCACHE_API void ThrowBadShape(std::int64_t rows,
                                            std::int64_t cols,
                                            std::int64_t stride);
[[noreturn]] CUCACHE_API void ThrowBadDim(std::int64_t dim);
[[noreturn]] CUCACHE_API void ThrowBadRange(const char* what,
                                            std::int64_t first,
                                            std::int64_t count,
                                            std::int64_t size);

inline void CheckShape(MatrixIndexT rows, MatrixIndexT cols) {
  // Leaves room for a padded stride in a MatrixIndexT.
  constexpr MatrixIndexT kMaxCols = INT32_MAX - 4095;
  if (rows < 0 || cols < 0 || cols > kMaxCols) ThrowBadShape(rows, cols, cols);
}
// Saturates, so that the allocator refuses a product that would have wrapped.
inline std::size_t MatrixBytes(std::size_t pitch, std::size_t rows) {
  return rows != 0 && pitch > SIZE_MAX / rows ? SIZE_MAX : pitch * rows;
}
inline MatrixIndexT CheckedDim(std::int64_t dim) {
  if (dim < 0 || dim > INT32_MAX) ThrowBadDim(dim);
  return static_cast<MatrixIndexT>(dim);
}
inline void CheckRange(const char* what, MatrixIndexT first, MatrixIndexT count,
                       MatrixIndexT size) {
  if (first < 0 || count < 0 || count > size - first) {
    ThrowBadRange(what, first, count, size);
  }
}

// Rows of bytes on a device.
struct Region {
  Placement placement;
  void* data;
  std::size_t row_bytes;
  std::size_t rows = 1;
  std::size_t pitch = 0;
};
// Upload has finished with `from` when it returns, and does not wait for the
// device. The last two take regions of one row.
CUCACHE_API void Upload(const Region& to, const void* from, std::size_t pitch);
CUCACHE_API void Download(const Region& from, void* to, std::size_t pitch);
CUCACHE_API void CopyBytes(const Region& to, const Region& from);
CUCACHE_API void ZeroBytes(const Region& to);

}  // namespace detail

// One element on the device. Each read waits for its stream.
template <class Real>
class CuValue {
 public:
  CuValue(Real* data, const Placement& placement)
      : region_{placement, data, sizeof(Real)} {}
  CuValue(const CuValue&) = default;

  operator Real() const {  // NOLINT(google-explicit-constructor)
    Real value;
    detail::Download(region_, &value, sizeof(Real));
    return value;
  }
  CuValue& operator=(Real value) {
    detail::Upload(region_, &value, sizeof(Real));
    return *this;
  }
  CuValue& operator=(const CuValue& other) {
    if (this != &other) detail::CopyBytes(region_, other.region_);
    return *this;
  }
  CuValue& operator+=(Real value) { return *this = *this + value; }
  CuValue& operator-=(Real value) { return *this = *this - value; }

 private:
  detail::Region region_;
};

}  // namespace cucache
