// Temporaries that share real blocks.
//
//   cucache::VirtualManager manager;
//   auto a = manager.Allocate(bytes);
//   auto b = manager.Allocate(bytes, {a});  // Never overlaps a.
//   auto c = manager.Allocate(bytes, {b});  // May overlap a.
//   manager.Pack();                         // Contents do not survive this.
#pragma once

#include <cstddef>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>

#include "cucache/allocator.h"
#include "cucache/export.h"
#include "cucache/planner.h"
#include "cucache/virtual_buffer.h"

namespace cucache {

namespace detail {
struct ManagerState;
}

enum class PackStrategy {
  kTrivial,     // A real block each, for debugging.
  kZeroOffset,  // At the start of the smallest block that holds no dependency.
  kOffset,      // Side by side in shared blocks.
};

struct VirtualStats {
  struct Sizes {
    std::size_t count = 0;
    std::size_t total_bytes = 0;
    std::map<std::size_t, std::size_t> histogram;  // Bytes to count.
  };

  Sizes real_blocks;      // Each a multiple of 256 bytes.
  Sizes virtual_buffers;  // As requested.
  // No packing has fewer real bytes. Known if any buffer has a lifetime.
  std::optional<std::size_t> lower_bound;
};
CUCACHE_API std::ostream& operator<<(std::ostream& out,
                                     const VirtualStats& stats);

// Serves one device and one stream, whose order is all that keeps apart the
// uses of buffers that overlap. A manager and its buffers are for one thread at
// a time. Buffers may outlive the manager, but not the allocator or the stream.
class CUCACHE_API VirtualManager {
 public:
  // The device is the stream's, or the one that would serve a Malloc now.
  // Throws InvalidArgument for StreamRef::Synchronous(), which is no stream.
  explicit VirtualManager(CuMemoryAllocator& allocator, StreamRef stream = {},
                          PackStrategy strategy = PackStrategy::kOffset);
  // On DefaultAllocator().
  explicit VirtualManager(StreamRef stream = {},
                          PackStrategy strategy = PackStrategy::kOffset);
  explicit VirtualManager(PackStrategy strategy);
  VirtualManager(const VirtualManager&) = delete;
  VirtualManager& operator=(const VirtualManager&) = delete;
  ~VirtualManager();

  // A buffer that is usable at once. Dependencies are symmetric. `alignment` is
  // a power of two up to 1 GiB, or 0; at least 256 is always given. Throws
  // InvalidArgument for a dependency that is dead or another manager's.
  VirtualBuffer Allocate(std::size_t bytes,
                         const Dependencies& dependencies = {},
                         std::size_t alignment = 0);

  // A buffer that has no memory until Commit(). It also coexists with every
  // declared buffer whose lifetime shares a step with its own.
  VirtualBuffer Declare(std::size_t bytes, Lifetime lifetime,
                        const Dependencies& dependencies = {},
                        std::size_t alignment = 0);
  // Plans the buffers declared since the last call and takes their memory,
  // once. No other buffer moves. If it throws, they are still only declared.
  void Commit(const PlanBudget& budget = {});

  // Plans every buffer that has memory afresh, and rebinds them. CONTENTS DO
  // NOT SURVIVE, and neither do addresses from data(). The host does not wait:
  // work already on the stream finishes on the old addresses first.
  //
  // It never ends with more real bytes than it began with. It first gives up
  // what blocks it can, and returns false if the device then has no room for
  // the new plan beside the rest. Whatever happens, every buffer stays usable.
  bool Pack(const PlanBudget& budget = {});

  VirtualStats GetStats() const;

  CuMemoryAllocator& allocator() const;
  StreamRef stream() const;
  int device() const;
  PackStrategy strategy() const;

 private:
  VirtualBuffer Admit(std::size_t bytes, std::optional<Lifetime> lifetime,
                      const Dependencies& dependencies, std::size_t alignment);

  std::shared_ptr<detail::ManagerState> state_;
};

}  // namespace cucache
