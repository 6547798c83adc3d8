#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "cucache/drop_in.h"

namespace cucache {

// Owns an uninitialised array of T from the process-wide allocator. With a
// stream, which must outlive it, it is taken and freed in that stream's order;
// without one, in DropInOrder().
template <typename T>
class UniqueBlock {
  static_assert(std::is_trivially_destructible<T>::value,
                "no destructor is run on the elements");

 public:
  UniqueBlock() = default;
  explicit UniqueBlock(std::size_t count, StreamRef stream = {})
      : UniqueBlock(count, MemoryKind::kDevice, stream) {}
  UniqueBlock(std::size_t count, MemoryKind kind, StreamRef stream = {})
      : data_(static_cast<T*>(detail::AdapterMalloc(detail::BytesFor<T>(count),
                                                    alignof(T), kind, stream))),
        size_(count),
        stream_(stream) {}

  UniqueBlock(UniqueBlock&& other) noexcept { swap(other); }
  UniqueBlock& operator=(UniqueBlock&& other) noexcept {
    UniqueBlock(std::move(other)).swap(*this);
    return *this;
  }
  ~UniqueBlock() {
    if (data_ != nullptr) detail::AdapterFree(data_, stream_);
  }

  T* data() const { return data_; }
  std::size_t size() const { return size_; }
  std::size_t size_bytes() const { return size_ * sizeof(T); }
  bool empty() const { return size_ == 0; }
  StreamRef stream() const { return stream_; }

  // Says that work on `other` uses the block too.
  void RecordStream(StreamRef other) const {
    cucache::RecordStream(data_, other);
  }

  void reset() noexcept { UniqueBlock().swap(*this); }
  // The caller must free the result.
  [[nodiscard]] T* release() noexcept {
    size_ = 0;
    return std::exchange(data_, nullptr);
  }
  void swap(UniqueBlock& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(stream_, other.stream_);
  }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
  StreamRef stream_;
};

}  // namespace cucache
