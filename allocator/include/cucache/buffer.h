// Memory that frees itself and orders its own uses. docs/buffers.md is the
// guide.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "cucache/allocator.h"
#include "cucache/lease.h"
#include "cucache/mirrored_buffer.h"

namespace cucache {

namespace detail {
struct Storage;
}

// A block of any kind, or a view of part of one. A read waits for the last
// write alone; a write also waits for the reads since. Views share that record
// with their parent.
//
// A call without a stream is ordered as cudaMemcpy is, after the legacy stream,
// and returns once it is done. A call with one queues its work there, and the
// stream may be destroyed afterwards. Capturing streams and accesses out of
// bounds throw InvalidArgument. A buffer may be used from several threads, and
// must not outlive its allocator.
class CUCACHE_API Buffer {
 public:
  Buffer() = default;
  // The contents are undefined. `device` and `stream` are as in Request.
  explicit Buffer(std::size_t bytes, MemoryKind kind = MemoryKind::kDevice,
                  int device = -1, StreamRef stream = {});
  Buffer(CuMemoryAllocator& allocator, std::size_t bytes,
         MemoryKind kind = MemoryKind::kDevice, int device = -1,
         StreamRef stream = {});

  // What is moved from is empty. The memory is freed with its last view, and is
  // not reused before the work that still uses it has finished.
  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(Buffer&&) noexcept = default;

  std::size_t size() const { return storage_ ? size_ : 0; }
  bool empty() const { return size() == 0; }
  MemoryKind kind() const;
  int device() const;  // -1 if default-constructed or moved from.
  // As from cudaMalloc: work on this pointer is for its stream to order.
  void* data() const;

  // For kernels on `stream`, or without one on the default stream.
  Lease Device(Access access, StreamRef stream = {});
  // For the host to touch pinned or managed memory. Waits until it may.
  Lease Host(Access access);

  // `from` is host memory, and may be changed as soon as this returns.
  void Write(std::size_t offset, const void* from, std::size_t bytes,
             StreamRef stream = {});
  // With a stream, `to` is filled when the stream gets there.
  void Read(std::size_t offset, void* to, std::size_t bytes,
            StreamRef stream = {}) const;

  // The same for a buffer of floats or doubles, counted in elements:
  // WriteAs<float>(0, doubles, n). The host converts, so a read that converts
  // waits for its stream.
  template <typename Stored, typename Value>
  void WriteAs(std::size_t first, const Value* from, std::size_t count,
               StreamRef stream = {}) {
    WriteReals(Width<Stored>(), first, from, Width<Value>(), count, stream);
  }
  template <typename Stored, typename Value>
  void ReadAs(std::size_t first, Value* to, std::size_t count,
              StreamRef stream = {}) const {
    ReadReals(Width<Stored>(), first, to, Width<Value>(), count, stream);
  }

  // Sets every byte to zero.
  void Clear(StreamRef stream = {});
  // `from` has the same size, any kind and device, and does not overlap this.
  void CopyFrom(const Buffer& from, StreamRef stream = {});
  // A new buffer with the same bytes. Device -1 is this one's.
  Buffer CopyTo(MemoryKind kind, int device = -1, StreamRef stream = {}) const;

  // Part of this buffer, which keeps all of its memory alive.
  Buffer View(std::size_t offset, std::size_t bytes);

 private:
  template <typename Real>
  static constexpr std::size_t Width() {
    static_assert(std::is_same_v<Real, float> || std::is_same_v<Real, double>,
                  "only float and double are converted");
    return sizeof(Real);
  }
  void WriteReals(std::size_t stored_width, std::size_t first, const void* from,
                  std::size_t width, std::size_t count, StreamRef stream);
  void ReadReals(std::size_t stored_width, std::size_t first, void* to,
                 std::size_t width, std::size_t count, StreamRef stream) const;
  // The address of element `first`, if `count` elements from there exist.
  char* Locate(const char* action, std::size_t first, std::size_t count,
               std::size_t width = 1) const;

  std::shared_ptr<detail::Storage> storage_;
  std::size_t offset_ = 0;
  std::size_t size_ = 0;
};

// What the process's Buffers and MirroredBuffers have copied out of one kind of
// memory on a device, and copied or cleared into it. Leases are not counted.
struct Traffic {
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_written = 0;
};
CUCACHE_API Traffic GetTraffic(int device,
                               MemoryKind kind = MemoryKind::kDevice);

}  // namespace cucache
