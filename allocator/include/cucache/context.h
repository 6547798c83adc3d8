// Choosing devices, and giving threads a device and a stream.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "cucache/allocator.h"

namespace cucache {

namespace detail {
class Bindings;
}

// Devices are taken in the order of their indexes.
struct DeviceCriteria {
  // Parts of names, compared without case. A device must match one of
  // `include`, unless that is empty, and none of `exclude`.
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  bool unique_names = false;  // Only the first device of each name.
  // Asking a device for its free memory creates CUDA's context there.
  std::size_t min_free_bytes = 0;
  int count = 0;  // Exactly this many; 0 is all that match.
};

// An ordered set of distinct devices, never empty. Copies share their threads'
// bindings. Making or binding a Context throws DriverError if the thread's CUDA
// context is neither primary nor green. It must not outlive its allocator.
class CUCACHE_API Context {
 public:
  // These throw InvalidArgument, listing the devices that exist, for an unknown
  // or repeated index and for criteria that too few devices meet.
  static Context FromDevices(std::vector<int> devices,
                             CuMemoryAllocator& allocator = DefaultAllocator());
  static Context FromCurrentDevice(
      CuMemoryAllocator& allocator = DefaultAllocator());
  static Context FromCriteria(
      const DeviceCriteria& criteria,
      CuMemoryAllocator& allocator = DefaultAllocator());

  // There is no move, so that no Context is ever empty.
  Context(const Context&) = default;
  Context& operator=(const Context&) = default;

  const std::vector<int>& devices() const { return devices_; }
  std::size_t size() const { return devices_.size(); }
  bool Contains(int device) const;
  // The only device. Throws InvalidArgument if there are several.
  int device() const;
  // Some of these devices, in the order given, with bindings of their own.
  Context Subset(std::vector<int> devices) const;

  // Makes `device`, or the only one, the calling thread's current device.
  void Bind(int device) const;
  void Bind() const { Bind(device()); }
  // Gives each new thread the next device in turn, and returns it. A thread
  // that is already bound keeps its device.
  int BindRoundRobin() const;
  // The calling thread's own stream on the device to which it is bound, which
  // lasts as long as both the thread and this Context or a copy. An unbound
  // thread is bound to the only device; with several it gets InvalidArgument.
  const Stream& stream() const;

  // The same devices of the same backend, in the same order.
  bool operator==(const Context& other) const;
  bool operator!=(const Context& other) const { return !(*this == other); }

 private:
  Context(std::vector<int> devices, CuMemoryAllocator& allocator);
  void CheckContains(int device) const;

  CuMemoryAllocator* allocator_;
  std::vector<int> devices_;
  std::shared_ptr<detail::Bindings> bindings_;
};

}  // namespace cucache
