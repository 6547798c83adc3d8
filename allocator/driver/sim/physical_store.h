// The bytes behind physical handles. They lie in one sparse, anonymous file, so
// the host's own page tables make aliases agree, and untouched bytes are free.
#pragma once

#include <sys/types.h>

#include "driver/sim/common.h"

namespace cucache::detail::sim {

// A physical address is an offset in the file. None is ever issued twice, so a
// new handle cannot inherit the bytes or the unfinished work of an old one.
using PhysicalAddress = std::uint64_t;

// The part of a use that falls on consecutive physical bytes.
struct Extent {
  Use use;
  PhysicalAddress start;
};

class PhysicalStore {
 public:
  PhysicalStore() = default;
  PhysicalStore(const PhysicalStore&) = delete;
  PhysicalStore& operator=(const PhysicalStore&) = delete;
  ~PhysicalStore();

  // These two fail when the host has run out of files or mappings.
  bool Take(std::size_t bytes, PhysicalAddress* start);
  bool Attach(Address address, std::size_t bytes, PhysicalAddress start) const;
  // Puts plain memory back, so that work which outlives a mapping is reported
  // instead of crashing.
  static void Detach(Address address, std::size_t bytes);
  void Give(PhysicalAddress start, std::size_t bytes) const;

 private:
  int file_ = -1;
  // A forked child shares the file with its parent. It starts a file of its
  // own, and leaves alone the addresses below `first_`, which are the parent's.
  pid_t owner_ = 0;
  PhysicalAddress first_ = 0;
  PhysicalAddress end_ = 0;
};

}  // namespace cucache::detail::sim
