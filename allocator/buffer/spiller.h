// Chooses what leaves a full device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <unordered_map>

#include "cucache/allocator.h"

namespace cucache::detail {

class Spiller;

class Spillable {
 public:
  // Frees the device copy that `from` lists, unless it has since been leased or
  // has gone. Throws DriverError, leaving it where it is.
  virtual bool Spill(const Spiller& from) = 0;

 protected:
  ~Spillable() = default;
};

// The pressure callback for one device's mirrored buffers.
//
// Locks are taken in the order: the turn, a buffer's, the list's. No user's
// code runs under any of them, nobody waits for a lease under them, and nobody
// allocates under them. So a spill may wait for any of them from inside any
// thread's Malloc.
class Spiller {
 public:
  Spiller(CuMemoryAllocator& allocator, int device);
  ~Spiller();

  // Lists a device copy, or updates it, as just used.
  void Touch(Spillable* buffer, std::size_t bytes, bool leased);
  // After the copy has been freed.
  void Remove(Spillable* buffer);

  // Waits for the spill in progress, and holds off the next. A buffer that has
  // been listed takes a turn before it dies, as a spill may be about to call
  // it.
  [[nodiscard]] std::unique_lock<std::mutex> TakeTurn() {
    return std::unique_lock(turn_);
  }
  void AwaitSpill() { const auto turn = TakeTurn(); }

 private:
  struct Entry {
    Spillable* buffer;
    std::size_t bytes;
    std::uint64_t used_at = 0;
    std::list<Entry>* list = nullptr;  // The one that it is in.
  };
  using List = std::list<Entry>;

  bool Relieve(const Pressure& pressure);
  // The unleased copy of greatest size x age, or null. As in the cache, only
  // the oldest of each size class competes, so the cost of choosing does not
  // grow with the number of buffers.
  Spillable* Victim();
  // Keeps a copy whose spill failed from being chosen, until Reinstate.
  void SetAside(Spillable* buffer);
  void Reinstate();
  static void Move(List::iterator entry, List& to, List::iterator before);

  CuMemoryAllocator& allocator_;
  const int device_;
  std::mutex turn_;

  std::mutex list_mutex_;                 // Guards the next five.
  std::map<std::size_t, List> unleased_;  // By size class, oldest first.
  List leased_;
  List set_aside_;
  std::unordered_map<Spillable*, List::iterator> entries_;
  std::uint64_t clock_ = 0;  // Counts uses.

  const std::uint64_t callback_;  // Last: it may be called at once.
};

}  // namespace cucache::detail
