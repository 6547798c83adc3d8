#include "driver/sim/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <iterator>

namespace cucache::detail::sim {
namespace {

// More than any address space holds, and small enough to round safely.
constexpr std::size_t kMaxBytes = std::size_t{1} << 56;

bool IsLarge(Origin origin, std::size_t bytes) {
  return bytes > kPage / 2 || origin == Origin::kReservation;
}

std::size_t Left(std::size_t total, std::size_t used) {
  return total - std::min(total, used);
}

}  // namespace

Status Memory::Allocate(int device, MemoryKind kind, Origin origin,
                        std::size_t bytes, void** pointer) {
  if (bytes == 0) return Status::kInvalidValue;
  if (kind == MemoryKind::kManaged && !options_.managed_memory) {
    return Status::kNotSupported;
  }
  const std::size_t footprint = DriverFootprint(bytes);
  if (bytes > kMaxBytes || !Fits(device, kind, footprint)) {
    return Status::kOutOfMemory;
  }
  const Allocation* allocation = Place(device, kind, origin, bytes);
  if (allocation == nullptr) return Status::kOutOfMemory;
  Hold(device, kind, footprint);
  ledger_.ChargeAllocation(kind, bytes, origin == Origin::kStreamOrdered);
  FillWithJunk(allocation->start, bytes);
  *pointer = PointerTo(allocation->start);
  return Status::kSuccess;
}

void Memory::Release(Allocation& allocation) {
  allocation.companion.reset();
  if (allocation.origin != Origin::kReservation) {
    account(allocation.device, allocation.kind).held -=
        DriverFootprint(allocation.bytes);
    if (IsLarge(allocation.origin, allocation.bytes)) {
      Discard(allocation.slot, allocation.slot_bytes);
    }
  }
  allocation.live = false;
  allocation.next_spare = std::exchange(*allocation.spares, &allocation);
  --live_;
}

Allocation* Memory::Adopt(int device, MemoryKind kind, void* start,
                          std::size_t bytes) {
  const Address first = AddressOf(start);
  const auto next = allocations_.lower_bound(first);
  if (Around(start) != nullptr ||
      (next != allocations_.end() && next->first - first < bytes)) {
    return nullptr;
  }
  Allocation& adopted = allocations_[first];
  adopted.start = first;
  adopted.bytes = bytes;
  adopted.device = device;
  adopted.kind = kind;
  adopted.origin = Origin::kAdopted;
  adopted.live = true;
  return by_start_[first] = &adopted;
}

void Memory::Disown(const Allocation& adopted) {
  const Address start = adopted.start;
  by_start_.erase(start);
  allocations_.erase(start);
}

void Memory::ResetDevice(int device) {
  std::erase_if(allocations_, [&](const auto& entry) {
    const auto& [start, allocation] = entry;
    return allocation.origin == Origin::kAdopted &&
           allocation.device == device && by_start_.erase(start) > 0;
  });
  // Backwards, so that the same requests get the same addresses again.
  for (auto it = allocations_.rbegin(); it != allocations_.rend(); ++it) {
    Allocation& allocation = it->second;
    if (allocation.live && allocation.device == device &&
        (allocation.origin == Origin::kPlain ||
         allocation.origin == Origin::kPitched)) {
      Release(allocation);
    }
  }
  devices_[device].peers = 0;
  for (Device& other : devices_) other.peers &= ~Only(device);
}

Allocation* Memory::At(const void* pointer) {
  const auto found = by_start_.find(AddressOf(pointer));
  return found != by_start_.end() && found->second->live ? found->second
                                                         : nullptr;
}

const Allocation* Memory::Around(const void* pointer) const {
  const auto next = allocations_.upper_bound(AddressOf(pointer));
  if (next == allocations_.begin()) return nullptr;
  const Allocation& found = std::prev(next)->second;
  return found.live && AddressOf(pointer) - found.start < found.bytes ? &found
                                                                      : nullptr;
}

int Memory::DeviceAt(const void* pointer) {
  const Allocation* allocation = Around(pointer);
  if (allocation == nullptr) return -1;
  return allocation->origin == Origin::kReservation ? MappedDevice(pointer)
                                                    : allocation->device;
}

bool Memory::IsOpenTo(int device, const void* pointer) {
  const Allocation* allocation = Around(pointer);
  if (allocation == nullptr) return false;
  if (allocation->origin == Origin::kReservation) {
    const MappingRun run = Covering(AddressOf(pointer), 1);
    return !run.empty() && (run.first->second.access & Only(device)) != 0;
  }
  return allocation->kind != MemoryKind::kDevice ||
         ((devices_[device].peers | Only(device)) & Only(allocation->device)) !=
             0;
}

bool Memory::Reaches(Agent agent, int device, const Use& use) {
  using enum Violation::Kind;
  const Address start = AddressOf(use.pointer);
  const Allocation* allocation = Around(use.pointer);
  if (allocation == nullptr) {
    if (small_.Contains(start) || large_.Contains(start)) {
      return Refuse(kUseAfterRelease, use, "is outside every live allocation");
    }
    return (agent != Agent::kKernel && start != 0) ||
           Refuse(kNoAccess, use, "is not memory that a device can reach");
  }
  if (use.bytes > allocation->start + allocation->bytes - start) {
    return Refuse(kOutOfBounds, use, "runs past the end of its allocation");
  }
  if (allocation->origin == Origin::kReservation) {
    return ReachesMapped(agent, device, use);
  }
  if (agent == Agent::kKernel && !IsOpenTo(device, use.pointer)) {
    return Refuse(kNoAccess, use, "is on another device, with no peer access");
  }
  return true;
}

std::size_t Memory::FreeBytes(int device) {
  std::size_t free = Left(options_.capacity, devices_[device].external);
  if (!options_.concurrent_managed_access) {
    free = Left(free, account(device, MemoryKind::kManaged).held);
  }
  return Left(free, account(device, MemoryKind::kDevice).held);
}

bool Memory::Fits(int device, MemoryKind kind, std::size_t footprint) {
  if (kind == MemoryKind::kPinned) {
    for (int i = 0; i < options_.devices; ++i) {
      footprint += account(i, kind).held;
    }
    return footprint <= options_.pinned_capacity;
  }
  // Managed memory that is paged on demand may exceed the device.
  return (kind == MemoryKind::kManaged && options_.concurrent_managed_access) ||
         footprint <= FreeBytes(device);
}

void Memory::Hold(int device, MemoryKind kind, std::size_t footprint) {
  Account& sums = account(device, kind);
  sums.held += footprint;
  sums.peak = std::max(sums.peak, sums.held);
}

Allocation* Memory::Place(int device, MemoryKind kind, Origin origin,
                          std::size_t bytes) {
  if (bytes > kMaxBytes) return nullptr;
  const bool large = IsLarge(origin, bytes);
  // CUDA promises 256-byte alignment, so a small block gets no more than that.
  const std::size_t offset =
      large || origin == Origin::kPitched ? 0 : kMinAlignment;
  const std::size_t slot_bytes =
      large ? RoundUp(bytes, kPage) : RoundUp(offset + bytes, kPitchAlignment);
  Allocation*& spares = spares_[slot_bytes + offset];
  Allocation* allocation = spares;
  if (allocation != nullptr) {
    spares = allocation->next_spare;
  } else {
    allocation = NewSlot(large, slot_bytes, offset);
    if (allocation == nullptr) return nullptr;
    allocation->spares = &spares;
  }
  allocation->bytes = bytes;
  allocation->device = device;
  allocation->kind = kind;
  allocation->origin = origin;
  allocation->flags = 0;
  allocation->live = true;
  ++live_;
  return allocation;
}

Allocation* Memory::NewSlot(bool large, std::size_t slot_bytes,
                            std::size_t offset) {
  AddressSpace& space = large ? large_ : small_;
  Address slot = space.Take(slot_bytes);
  if (slot == 0) {
    MergeSpares();
    slot = space.Take(slot_bytes);
  }
  if (slot == 0 && space.Grow(slot_bytes)) slot = space.Take(slot_bytes);
  if (slot == 0) return nullptr;
  Allocation& allocation = allocations_[slot + offset];
  allocation.start = slot + offset;
  allocation.slot = slot;
  allocation.slot_bytes = slot_bytes;
  by_start_.emplace(allocation.start, &allocation);
  return &allocation;
}

void Memory::MergeSpares() {
  for (auto& [size, head] : spares_) {
    while (head != nullptr) {
      const Allocation spare = *head;
      head = spare.next_spare;
      (IsLarge(spare.origin, spare.bytes) ? large_ : small_)
          .Give(spare.slot, spare.slot_bytes);
      by_start_.erase(spare.start);
      allocations_.erase(spare.start);
    }
  }
}

void Memory::FillWithJunk(Address start, std::size_t bytes) const {
  if (!options_.checked) return;
  std::memset(PointerTo(start), 0xFF, std::min(bytes, options_.junk_bytes));
}

void Memory::Discard(Address start, std::size_t bytes) const {
  if (options_.checked) madvise(PointerTo(start), bytes, MADV_DONTNEED);
}

bool Memory::Refuse(Violation::Kind kind, const Use& use, const char* why) {
  log_.Add(kind, "a " + Describe(use) + " " + why);
  return false;
}

}  // namespace cucache::detail::sim
