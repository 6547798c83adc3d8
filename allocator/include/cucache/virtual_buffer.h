// What a VirtualManager hands out, and how buffers name each other.
#pragma once

#include <cstddef>
#include <functional>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "cucache/types.h"

namespace cucache {

namespace detail {
struct Tenant;
}

// A part of a virtual buffer, which follows it through Pack(). It owns nothing.
class CUCACHE_API VirtualRegion {
 public:
  // Throws InvalidArgument if the buffer is dead or has no memory yet.
  void* data() const;
  std::size_t size() const { return bytes_; }
  std::size_t offset() const { return offset_; }  // From the buffer's start.
  // Throws InvalidArgument unless it lies inside this region.
  VirtualRegion SubRegion(std::size_t offset, std::size_t bytes) const;

 private:
  friend class Dependencies;
  friend class VirtualBuffer;
  VirtualRegion(std::shared_ptr<detail::Tenant> tenant, std::size_t offset,
                std::size_t bytes)
      : tenant_(std::move(tenant)), offset_(offset), bytes_(bytes) {}

  std::shared_ptr<detail::Tenant> tenant_;
  std::size_t offset_;
  std::size_t bytes_;
};

// Device memory that may overlap any buffer of its manager except those it
// must coexist with. A buffer is dead once reset or moved from.
class CUCACHE_API VirtualBuffer {
 public:
  VirtualBuffer() = default;  // Dead.
  VirtualBuffer(VirtualBuffer&&) noexcept = default;
  VirtualBuffer& operator=(VirtualBuffer&& other) noexcept;
  ~VirtualBuffer() { Reset(); }

  // Valid until the next Pack(). Null if the buffer is dead or of size 0.
  // Throws InvalidArgument between Declare() and Commit().
  void* data() const;
  std::size_t size() const noexcept;
  bool alive() const noexcept { return tenant_ != nullptr; }
  // Throws InvalidArgument unless it lies inside this buffer.
  VirtualRegion SubRegion(std::size_t offset, std::size_t bytes) const;

  // For an owner that keeps a copy of data(): `listener` is given the new
  // address whenever Commit() or Pack() binds the buffer. It replaces the last
  // listener, moves with the buffer, and must neither throw nor use the
  // manager.
  void OnRebind(std::function<void(void* data)> listener) noexcept;

  // Work already queued on the manager's stream may still use the memory.
  void Reset() noexcept;

 private:
  friend class Dependencies;
  friend class VirtualManager;
  explicit VirtualBuffer(std::shared_ptr<detail::Tenant> tenant)
      : tenant_(std::move(tenant)) {}

  std::shared_ptr<detail::Tenant> tenant_;
};

// The buffers that a new one must coexist with: {a, b, matrix, list}. An item
// is any of:
//  - a VirtualBuffer, or a VirtualRegion, which stands for its whole buffer;
//  - your own type, given a function in its namespace (or a friend)
//      void AddDependencies(const Layer& layer, cucache::Dependencies& out) {
//        out.Add(layer.scratch);
//      }
//  - a range of items, or a pointer, optional or reference_wrapper to one;
//  - a device address, or anything else with data(). An ordinary allocation is
//    ignored; an address in virtual memory stands for every buffer now on it.
class Dependencies {
 public:
  Dependencies() = default;
  template <class... Items>
  Dependencies(const Items&... items) {  // NOLINT(google-explicit-constructor)
    (Add(items), ...);
  }

  void Add(const VirtualBuffer& buffer) { tenants_.push_back(buffer.tenant_); }
  void Add(const VirtualRegion& region) { tenants_.push_back(region.tenant_); }
  void Add(const Dependencies& other) {
    if (&other == this) return;
    for (const auto& tenant : other.tenants_) tenants_.push_back(tenant);
    for (const void* address : other.addresses_) addresses_.push_back(address);
  }
  template <class T>
  void Add(const std::reference_wrapper<T>& item) {
    Add(item.get());
  }
  template <class T>
  void Add(const T& item) {
    if constexpr (kHas<Hook, T>) {
      AddDependencies(item, *this);
    } else if constexpr (LeadsToItem<Element, T>()) {
      for (const auto& element : item) Add(element);
    } else if constexpr (LeadsToItem<Pointee, T>()) {
      if (item) Add(*item);
    } else if constexpr (IsAddress<T>()) {
      addresses_.push_back(item);
    } else if constexpr (LeadsToItem<Data, T>()) {
      addresses_.push_back(item.data());
    } else {
      static_assert(sizeof(T) == 0,
                    "this type is not a dependency: define AddDependencies("
                    "const T&, cucache::Dependencies&) beside it");
    }
  }

 private:
  friend class VirtualManager;

  template <class T>
  using Hook = decltype(AddDependencies(std::declval<const T&>(),
                                        std::declval<Dependencies&>()));
  template <class T>
  using Element = decltype(*std::begin(std::declval<const T&>()));
  template <class T>
  using Pointee =
      decltype(*std::declval<const std::enable_if_t<
                   !std::is_void_v<std::remove_pointer_t<T>>, T>&>());
  template <class T>
  using Data = decltype(std::declval<const T&>().data());
  template <class T>
  using Wrapped = std::enable_if_t<
      std::is_same_v<T, std::reference_wrapper<typename T::type>>,
      typename T::type>;

  template <template <class> class Use, class T, class = void>
  struct Has : std::false_type {};
  template <template <class> class Use, class T>
  struct Has<Use, T, std::void_t<Use<T>>> : std::true_type {};
  template <template <class> class Use, class T>
  static constexpr bool kHas = Has<Use, T>::value;

  // A pointer to plain data. One to anything else may hide a virtual buffer,
  // so it is refused rather than ignored.
  template <class T>
  static constexpr bool IsAddress() {
    using Target = std::remove_pointer_t<T>;
    return std::is_null_pointer_v<T> ||
           (std::is_pointer_v<T> &&
            std::disjunction_v<std::is_void<Target>,
                               std::is_trivially_copyable<Target>>);
  }
  template <class T>
  static constexpr bool IsItem() {
    if constexpr (std::is_same_v<T, VirtualBuffer> ||
                  std::is_same_v<T, VirtualRegion> ||
                  std::is_same_v<T, Dependencies> || kHas<Hook, T> ||
                  IsAddress<T>()) {
      return true;
    } else {
      return LeadsToItem<Element, T>() || LeadsToItem<Pointee, T>() ||
             LeadsToItem<Wrapped, T>() || LeadsToItem<Data, T>();
    }
  }
  template <template <class> class Use, class T>
  static constexpr bool LeadsToItem() {
    if constexpr (kHas<Use, T>) {
      return IsItem<std::decay_t<Use<T>>>();
    } else {
      return false;
    }
  }

  std::vector<std::shared_ptr<detail::Tenant>> tenants_;
  std::vector<const void*> addresses_;
};

}  // namespace cucache
