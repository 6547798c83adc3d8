#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "cucache/allocator.h"
#include "cucache/lease.h"

namespace cucache {

namespace detail {
class Mirror;
}

struct MirrorOptions {
  int device = -1;  // -1 is the allocator's.
  // Whether the host copy is pinned. It is pageable if not, and also when
  // pinned memory has run out.
  bool pinned = true;
};

// A MirroredBuffer at one moment.
struct MirrorState {
  int device = 0;
  bool pinned = false;     // The host copy is.
  bool resident = false;   // There is a device copy, stale or not.
  bool zero_copy = false;  // Device() serves the host copy.
  // Whether each copy has the latest contents. At first neither does.
  bool host_current = false;
  bool device_current = false;
  std::uint64_t uploads = 0;
  std::uint64_t downloads = 0;
  std::uint64_t spills = 0;
};

// One array, at first of zeros, with a host copy and a device copy. Bytes move
// only when the copy that is asked for is stale. When the device is full, the
// device copies that no one has leased spill to the host.
//
//   cucache::MirroredBuffer b(bytes);
//   Load(b.Host(Access::kWrite).data());
//   Kernel<<<grid, block, 0, s>>>(b.Device(Access::kRead, s).as<float>());
//
// Any number of leases may read at once, and one that writes excludes the rest.
// A call waits for other threads' leases that are in its way, and throws
// InvalidArgument rather than wait while its own thread has one. A thread may
// overlap any leases of the same copy on the same stream.
//
// After any error the contents are whole. A buffer must not outlive its
// allocator.
class CUCACHE_API MirroredBuffer {
 public:
  // Takes the host copy now, so that a spill needs no memory, and the device
  // copy when it is first asked for.
  explicit MirroredBuffer(std::size_t bytes, const MirrorOptions& options = {});
  MirroredBuffer(CuMemoryAllocator& allocator, std::size_t bytes,
                 const MirrorOptions& options = {});

  // Leases stay valid. What is moved from has size 0 and refuses other calls.
  MirroredBuffer(MirroredBuffer&&) noexcept = default;
  MirroredBuffer& operator=(MirroredBuffer&&) noexcept = default;

  std::size_t size() const;
  int device() const { return state().device; }
  MirrorState state() const;

  // Returns once the host may touch the bytes. Name a stream if work queued on
  // it uses the host copy too.
  Lease Host(Access access, StreamRef stream = {});
  // For work on `stream`, which is of the buffer's device, or without one on
  // that device's default stream. Any upload is queued there.
  Lease Device(Access access, StreamRef stream = {});

  // Queue the copy that the next Device() or Host() would need.
  void Prefetch(StreamRef stream = {});
  void PrefetchToHost(StreamRef stream = {});
  // Frees the device copy, saving it first if it is the newer. Returns false,
  // and does nothing, while that copy is leased.
  bool Evict();
  // Changes the buffer's device. A current device copy goes along.
  void MoveTo(int device);

  // Frees the device copy. From now on Device() gives the host copy, which
  // kernels reach over the bus. This and the next need a pinned host copy.
  void UseZeroCopy();
  // Whether Device() does that by itself instead of throwing OutOfMemory.
  void SetZeroCopyFallback(bool allowed);
  // Leaves zero-copy and prefetches. Throws OutOfMemory, and stays as it was,
  // if there is no room.
  void Promote(StreamRef stream = {});

 private:
  // Shared, since a pressure callback may destroy this object during a call.
  std::shared_ptr<detail::Mirror> mirror() const;

  std::shared_ptr<detail::Mirror> mirror_;
};

}  // namespace cucache
