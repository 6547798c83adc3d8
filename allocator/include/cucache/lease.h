#pragma once

#include <cstddef>
#include <memory>

namespace cucache {

enum class Access {
  kRead,
  kWrite,  // Of every byte: a MirroredBuffer does not fetch the old contents.
  kReadWrite,
};

namespace detail {
// What a lease holds. Its destructor ends the lease.
class Hold {
 public:
  virtual ~Hold() = default;
};
}  // namespace detail

// The use of a buffer's memory by the host or by one stream. Queue the work
// while the lease lasts; it need not finish by then, since the end of the lease
// is recorded on the stream. On the default stream, work that is queued after
// the lease and before the buffer's next use counts as well. A lease may
// outlive its buffer, but not its stream.
class [[nodiscard]] Lease {
 public:
  Lease() = default;
  Lease(void* data, std::size_t size, std::unique_ptr<detail::Hold> hold)
      : data_(data), size_(size), hold_(std::move(hold)) {}

  // Null and 0 once the lease has ended or been moved from.
  void* data() const { return hold_ ? data_ : nullptr; }
  std::size_t size() const { return hold_ ? size_ : 0; }
  template <typename T>
  T* as() const {
    return static_cast<T*>(data());
  }

  // Ends the lease ahead of the destructor.
  void End() noexcept { hold_.reset(); }

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
  std::unique_ptr<detail::Hold> hold_;
};

}  // namespace cucache
