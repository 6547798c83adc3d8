#include "buffer/mirror.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "buffer/per_device.h"
#include "buffer/thread_serial.h"

namespace cucache::detail {
namespace {

constexpr const char* kDeviceCopy = "a MirroredBuffer's device copy";

std::unique_ptr<Memory> HostCopy(const std::shared_ptr<DeviceLink>& link,
                                 std::size_t bytes, bool pinned) {
  try {
    if (pinned) {
      return std::make_unique<Memory>(link, bytes, MemoryKind::kPinned,
                                      StreamRef::Synchronous(),
                                      Memory::Uses::kAllLogged);
    }
  } catch (const OutOfMemory&) {  // Pageable memory is slower, but serves.
  }
  return std::make_unique<Memory>(link, bytes);
}

Place Whole(Memory& memory) { return {memory.data(), &memory}; }

}  // namespace

// ---- Claims. ----

class Mirror::MirrorHold final : public Hold {
 public:
  MirrorHold(std::shared_ptr<Mirror> mirror, Claims::iterator claim)
      : mirror_(std::move(mirror)), claim_(claim) {}

  ~MirrorHold() override {
    if (mirror_->mutex_.orphaned()) return;
    const Lock lock = mirror_->mutex_.Take();
    const Claim& claim = *claim_;
    if (claim.queue && !mirror_->made_.inherited()) {
      claim.memory->log().RecordLease(*claim.queue, claim.write, claim.seen);
    }
    mirror_->Drop(claim_);
  }

 private:
  const std::shared_ptr<Mirror> mirror_;
  const Claims::iterator claim_;
};

bool Mirror::Claim::Conflicts(const Claim& other) const {
  if (side != Side::kHost && other.side != Side::kHost &&
      (side == Side::kPlacement || other.side == Side::kPlacement ||
       other.allocating)) {
    return true;
  }
  const bool in_sequence =
      thread == other.thread && side == other.side &&
      (queue && other.queue ? queue->SameStream(*other.queue)
                            : !queue && !other.queue);
  return (write || other.write) && !in_sequence;
}

template <typename Make>
Mirror::Claims::iterator Mirror::AwaitWay(Lock& lock, Make make) {
  // The claim is made afresh each time, as the buffer may have changed device.
  for (;; changed_.wait(lock)) {
    Claim claim = make();
    claim.thread = ThreadSerial();
    const auto in_way = [&](const Claim& c) { return claim.Conflicts(c); };
    const auto own = [&](const Claim& c) { return c.thread == claim.thread; };
    if (std::ranges::none_of(claims_, in_way)) {
      return claims_.insert(claims_.end(), std::move(claim));
    }
    if (std::ranges::any_of(claims_, own)) {
      throw InvalidArgument(
          "this thread already has a lease on the MirroredBuffer, and waiting "
          "for the buffer could deadlock; end that lease first");
    }
    made_.Check("a MirroredBuffer that another thread has leased");
  }
}

template <typename Make, typename Serve>
Mirror::Claims::iterator Mirror::Stake(Lock& lock, Make make, Serve serve) {
  const auto claim = AwaitWay(lock, make);
  try {
    if (claim->side != Claim::Side::kHost) TellSpiller();
    serve(*claim);
  } catch (...) {
    Drop(claim);
    throw;
  }
  return claim;
}

void Mirror::Drop(Claims::iterator claim) {
  const bool of_device = claim->side != Claim::Side::kHost;
  claims_.erase(claim);
  if (made_.inherited()) return;
  changed_.notify_all();
  if (of_device) TellSpiller();
}

Lease Mirror::Grant(Claims::iterator claim) {
  std::unique_ptr<Hold> hold;
  try {
    hold = std::make_unique<MirrorHold>(shared_from_this(), claim);
  } catch (const std::bad_alloc&) {
    Drop(claim);
    throw;
  }
  if (claim->write) {
    host_current_ = claim->memory == host_.get();
    device_current_ = !host_current_;
    blank_ = false;
  }
  return {claim->memory->data(), bytes_, std::move(hold)};
}

bool Mirror::DeviceClaimed() const {
  return std::ranges::any_of(claims_, [](const Claim& claim) {
    return claim.side != Claim::Side::kHost;
  });
}

void Mirror::TellSpiller() {
  if (device_ != nullptr) spiller_->Touch(this, bytes_, DeviceClaimed());
}

// ---- The copies. ----

Mirror::Mirror(CuMemoryAllocator& allocator, std::size_t bytes,
               const MirrorOptions& options)
    : bytes_(bytes),
      link_(DeviceLink::Of(allocator, options.device)),
      spiller_(PerDevice<Spiller>(allocator, link_->device())),
      host_(HostCopy(link_, bytes, options.pinned)) {}

Mirror::~Mirror() {
  const auto turn = spiller_->TakeTurn();
  device_.reset();
  spiller_->Remove(this);
}

Queue Mirror::DeviceQueue(StreamRef stream) {
  Queue queue = link_->Resolve(stream);
  if (queue.link == link_) return queue;
  throw InvalidArgument(
      "the MirroredBuffer is on device " + std::to_string(link_->device()) +
      " but the stream is on device " + std::to_string(queue.link->device()) +
      "; call MoveTo first");
}

std::unique_ptr<Memory> Mirror::Allocate(
    Lock& lock, Claim& claim, const std::shared_ptr<DeviceLink>& link,
    Spiller& spiller, StreamRef stream) {
  // Meanwhile the claim keeps everyone else off the device copy.
  struct Unlocked {
    Mirror& mirror;
    Lock& lock;
    Claim& claim;
    ~Unlocked() {
      lock.lock();
      claim.allocating = false;
      mirror.changed_.notify_all();
    }
  } const unlocked{*this, lock, claim};
  claim.allocating = true;
  lock.unlock();
  spiller.AwaitSpill();
  return std::make_unique<Memory>(link, bytes_, MemoryKind::kDevice,
                                  stream.Or(StreamRef::ThreadDefault()),
                                  Memory::Uses::kAllLogged);
}

void Mirror::RefreshHost(const std::optional<Queue>& queue) {
  if (host_current_) return;
  if (!blank_) {
    Copy(queue ? *queue : link_->Blocking(), Whole(*host_), Whole(*device_),
         bytes_);
    ++downloads_;
  } else if (bytes_ > 0) {
    std::memset(host_->data(), 0, bytes_);
  }
  host_current_ = true;
}

void Mirror::RefreshDevice(const Queue& queue) {
  if (device_current_) return;
  if (blank_) {
    Zero(queue, Whole(*device_), bytes_);
  } else {
    Copy(queue, Whole(*device_), Whole(*host_), bytes_);
    ++uploads_;
  }
  device_current_ = true;
}

void Mirror::Vacate() {
  if (device_ == nullptr) return;
  if (device_current_ && !blank_) {
    RefreshHost(std::nullopt);
    host_->log().Await(false);  // A prefetch may not have landed.
  }
  device_.reset();
  device_current_ = false;
  spiller_->Remove(this);
}

void Mirror::CheckPinned() const {
  if (host_->kind()) return;
  throw InvalidArgument(
      "zero-copy needs a pinned host copy, and this MirroredBuffer's is "
      "pageable, by its options or because pinned memory had run out");
}

// ---- The calls. ----

MirrorState Mirror::state() {
  const Lock lock = mutex_.Take();
  return {link_->device(),
          host_->kind().has_value(),
          device_ != nullptr,
          zero_copy_,
          host_current_,
          device_current_,
          uploads_,
          downloads_,
          spills_};
}

Lease Mirror::Host(Access access, StreamRef stream) {
  Lock lock = mutex_.Take();
  const auto make = [&] {
    Claim claim{Claim::Side::kHost, access != Access::kRead};
    if (stream != StreamRef()) claim.queue = link_->Resolve(stream);
    return claim;
  };
  return Grant(Stake(lock, make, [&](Claim& claim) {
    if (access != Access::kWrite) RefreshHost(std::nullopt);
    host_->log().Await(claim.write);
    claim.memory = host_.get();
  }));
}

Lease Mirror::Device(Access access, StreamRef stream) {
  Lock lock = mutex_.Take();
  const auto make = [&] {
    return Claim{Claim::Side::kDevice, access != Access::kRead,
                 DeviceQueue(stream)};
  };
  return Grant(Stake(lock, make, [&](Claim& claim) {
    if (!zero_copy_ && device_ == nullptr) {
      try {
        device_ = Allocate(lock, claim, link_, *spiller_, stream);
        TellSpiller();
      } catch (const OutOfMemory&) {
        if (!may_fall_back_) throw;
        zero_copy_ = true;
      }
    }
    claim.memory = zero_copy_ ? host_.get() : device_.get();
    if (access != Access::kWrite) {
      zero_copy_ ? RefreshHost(std::nullopt) : RefreshDevice(*claim.queue);
    }
    claim.seen = claim.memory->log().Order(*claim.queue, claim.write);
  }));
}

void Mirror::PrefetchToHost(StreamRef stream) {
  Lock lock = mutex_.Take();
  const auto make = [] { return Claim{Claim::Side::kHost}; };
  Drop(Stake(lock, make, [&](Claim&) { RefreshHost(link_->Resolve(stream)); }));
}

bool Mirror::Evict() {
  made_.Check(kDeviceCopy);
  const Lock lock = mutex_.Take();
  if (device_ != nullptr && DeviceClaimed()) return false;
  Vacate();
  return true;
}

bool Mirror::Spill(const Spiller& from) {
  const Lock lock = mutex_.Take();
  if (&from != spiller_.get() || device_ == nullptr || DeviceClaimed()) {
    return false;
  }
  Vacate();
  ++spills_;
  return true;
}

void Mirror::MoveTo(int device) {
  made_.Check(kDeviceCopy);
  CuMemoryAllocator& allocator = host_->link().allocator();
  std::shared_ptr<DeviceLink> link = DeviceLink::Of(allocator, device);
  std::shared_ptr<Spiller> spiller =
      PerDevice<Spiller>(allocator, link->device());
  Lock lock = mutex_.Take();
  const auto make = [] { return Claim{Claim::Side::kPlacement}; };
  Drop(Stake(lock, make, [&](Claim& claim) {
    if (link == link_) return;
    std::unique_ptr<Memory> moved;
    if (device_current_) {
      moved = Allocate(lock, claim, link, *spiller, StreamRef::Synchronous());
      Copy(link->Blocking(), Whole(*moved), Whole(*device_), bytes_);
    }
    device_ = std::move(moved);
    spiller_->Remove(this);
    link_.swap(link);
    spiller_.swap(spiller);
  }));
  lock.unlock();
  spiller->AwaitSpill();  // On the old device, where one may have chosen this.
}

void Mirror::UseZeroCopy() {
  made_.Check(kDeviceCopy);
  CheckPinned();
  Lock lock = mutex_.Take();
  const auto make = [] { return Claim{Claim::Side::kPlacement}; };
  Drop(Stake(lock, make, [&](Claim&) {
    Vacate();
    zero_copy_ = true;
  }));
}

void Mirror::SetZeroCopyFallback(bool allowed) {
  if (allowed) CheckPinned();
  const Lock lock = mutex_.Take();
  may_fall_back_ = allowed;
}

void Mirror::Promote(StreamRef stream) {
  Lock lock = mutex_.Take();
  const auto make = [&] {
    return Claim{Claim::Side::kPlacement, false, DeviceQueue(stream)};
  };
  Drop(Stake(lock, make, [&](Claim& claim) {
    if (device_ == nullptr) {
      device_ = Allocate(lock, claim, link_, *spiller_, stream);
    }
    zero_copy_ = false;
    RefreshDevice(*claim.queue);
  }));
}

}  // namespace cucache::detail
