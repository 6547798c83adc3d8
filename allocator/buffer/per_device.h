#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "base/fork.h"
#include "cucache/allocator.h"

namespace cucache::detail {

// The one T(allocator, device) that all buffers there share. It ends with the
// last of them, so nothing is left over to meet a device reset or a new
// allocator at the same address.
template <typename T>
std::shared_ptr<T> PerDevice(CuMemoryAllocator& allocator, int device) {
  using Key = std::tuple<const void*, const void*, int>;
  struct Table {
    std::mutex mutex;
    std::map<Key, std::weak_ptr<T>> entries;
  };
  Table& table = OfThisProcess<Table>();

  const Key key{&allocator, allocator.driver().get(), device};
  const std::lock_guard lock(table.mutex);
  if (std::shared_ptr<T> known = table.entries[key].lock()) return known;
  std::erase_if(table.entries,
                [](const auto& entry) { return entry.second.expired(); });
  auto made = MakeUninheritable<T>(allocator, device);
  table.entries[key] = made;
  return made;
}

}  // namespace cucache::detail
