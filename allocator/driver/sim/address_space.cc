#include "driver/sim/address_space.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <iterator>

namespace cucache::detail::sim {

AddressSpace::~AddressSpace() {
  for (const auto& [start, bytes] : chunks_) munmap(PointerTo(start), bytes);
}

Address AddressSpace::Take(std::size_t bytes) {
  const auto best = free_by_size_.lower_bound({bytes, 0});
  if (best == free_by_size_.end()) return 0;
  // The remainder reuses the range's nodes, so that no heap call is timed.
  auto by_size = free_by_size_.extract(best);
  const auto [size, start] = by_size.value();
  auto by_address = free_.extract(start);
  if (size > bytes) {
    by_size.value() = {size - bytes, start + bytes};
    by_address.key() = start + bytes;
    by_address.mapped() = size - bytes;
    free_by_size_.insert(std::move(by_size));
    free_.insert(std::move(by_address));
  }
  return start;
}

void AddressSpace::Give(Address start, std::size_t bytes) {
  if (const auto after = free_.find(start + bytes); after != free_.end()) {
    bytes += after->second;
    Remove(after);
  }
  if (const auto next = free_.lower_bound(start); next != free_.begin()) {
    const auto before = std::prev(next);
    if (before->first + before->second == start) {
      start = before->first;
      bytes += before->second;
      Remove(before);
    }
  }
  free_.emplace(start, bytes);
  free_by_size_.emplace(bytes, start);
}

bool AddressSpace::Grow(std::size_t bytes) {
  // Rounding in proportion keeps a slowly growing request from taking a new
  // chunk every time.
  bytes = RoundUp(bytes, std::max(chunk_bytes_, std::bit_floor(bytes) / 4));
  void* chunk = mmap(nullptr, bytes + kPage, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (chunk == MAP_FAILED) return false;
  // With huge pages, touching one byte would cost 2 MiB.
  madvise(chunk, bytes + kPage, MADV_NOHUGEPAGE);
  chunks_.emplace(AddressOf(chunk), bytes + kPage);
  Give(RoundUp(AddressOf(chunk), kPage), bytes);
  return true;
}

bool AddressSpace::Contains(Address address) const {
  const auto next = chunks_.upper_bound(address);
  if (next == chunks_.begin()) return false;
  const auto& [start, bytes] = *std::prev(next);
  return address - start < bytes;
}

void AddressSpace::Remove(Ranges::iterator range) {
  free_by_size_.erase({range->second, range->first});
  free_.erase(range);
}

}  // namespace cucache::detail::sim
