// Host addresses to stand for device memory. They are readable and writable,
// and cost nothing until touched.
#pragma once

#include <map>
#include <set>
#include <utility>

#include "driver/sim/common.h"

namespace cucache::detail::sim {

// Addresses are reserved a chunk at a time, since sanitizers and valgrind allow
// far fewer than the machine has. They stay mapped until the space dies, so
// work that outlives its memory is reported instead of crashing.
class AddressSpace {
 public:
  explicit AddressSpace(std::size_t chunk_bytes) : chunk_bytes_(chunk_bytes) {}
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(const AddressSpace&) = delete;
  ~AddressSpace();

  // The start of the best-fitting free range, or 0 if there is none.
  Address Take(std::size_t bytes);
  void Give(Address start, std::size_t bytes);
  // Adds a free range of at least `bytes` that starts on a page.
  bool Grow(std::size_t bytes);
  bool Contains(Address address) const;

 private:
  using Ranges = std::map<Address, std::size_t>;
  void Remove(Ranges::iterator range);

  std::size_t chunk_bytes_;
  Ranges chunks_;
  Ranges free_;
  std::set<std::pair<std::size_t, Address>> free_by_size_;
};

}  // namespace cucache::detail::sim
