// The two copies of a MirroredBuffer, and who has leased them.
#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "base/fork.h"
#include "buffer/memory.h"
#include "buffer/spiller.h"
#include "cucache/mirrored_buffer.h"

namespace cucache::detail {

// Shared by a MirroredBuffer, whose calls these are, and its leases.
//
// A copy counts as current once the work that makes it so is queued and in its
// log. The flags change only after that, so an error leaves them right.
//
// A child made by fork may lease the host copy, if that takes no waiting for
// other threads. It never reaches the spiller or the condition variable, whose
// users may have been left behind.
class Mirror final : public Spillable,
                     public std::enable_shared_from_this<Mirror> {
 public:
  Mirror(CuMemoryAllocator& allocator, std::size_t bytes,
         const MirrorOptions& options);
  ~Mirror();

  std::size_t size() const { return bytes_; }
  MirrorState state();

  Lease Host(Access access, StreamRef stream);
  Lease Device(Access access, StreamRef stream);
  void PrefetchToHost(StreamRef stream);
  bool Evict();
  void MoveTo(int device);
  void UseZeroCopy();
  void SetZeroCopyFallback(bool allowed);
  void Promote(StreamRef stream);

  bool Spill(const Spiller& from) override;

 private:
  using Lock = std::unique_lock<std::mutex>;
  class MirrorHold;

  // A lease, or a call that has let go of the lock to allocate.
  struct Claim {
    // To change the placement is to read, alone on the device side.
    enum class Side { kHost, kDevice, kPlacement };

    Side side;
    bool write = false;
    std::optional<Queue> queue = std::nullopt;
    std::uint64_t thread = 0;
    bool allocating = false;
    Memory* memory = nullptr;  // What was leased.
    UseLog::Seen seen = 0;

    bool Conflicts(const Claim& other) const;
  };
  using Claims = std::list<Claim>;

  // The rest are called with the lock held, and those that take it let it go
  // meanwhile.

  // Adds the claim that `make` gives, once no other conflicts with it.
  template <typename Make>
  Claims::iterator AwaitWay(Lock& lock, Make make);
  // The same, then runs `serve`. If that throws, the claim is dropped.
  template <typename Make, typename Serve>
  Claims::iterator Stake(Lock& lock, Make make, Serve serve);
  void Drop(Claims::iterator claim);
  Lease Grant(Claims::iterator claim);

  Queue DeviceQueue(StreamRef stream);
  std::unique_ptr<Memory> Allocate(Lock& lock, Claim& claim,
                                   const std::shared_ptr<DeviceLink>& link,
                                   Spiller& spiller, StreamRef stream);
  void RefreshHost(const std::optional<Queue>& queue);
  void RefreshDevice(const Queue& queue);
  // Saves the device copy if it is the newer, and frees it.
  void Vacate();
  bool DeviceClaimed() const;
  void TellSpiller();
  void CheckPinned() const;

  const std::size_t bytes_;
  const ForkStamp made_;

  // Guards the rest. Spiller describes the order of locks.
  ForkAwareMutex mutex_;
  std::condition_variable changed_;  // Of claims_.
  Claims claims_;
  std::shared_ptr<DeviceLink> link_;
  std::shared_ptr<Spiller> spiller_;
  const std::unique_ptr<Memory> host_;
  std::unique_ptr<Memory> device_;  // Null unless resident.
  // Never written: a copy is made current by zeroing it. Otherwise at least one
  // of the two is current.
  bool blank_ = true;
  bool host_current_ = false;
  bool device_current_ = false;
  bool zero_copy_ = false;
  bool may_fall_back_ = false;
  std::uint64_t uploads_ = 0;
  std::uint64_t downloads_ = 0;
  std::uint64_t spills_ = 0;
};

}  // namespace cucache::detail
