// Memory's half of the virtual memory API. A handle may be mapped at several
// addresses. When checked, its bytes are the same at all of them. Unchecked,
// each address keeps its own, so that no system call is timed.
#include <algorithm>
#include <iterator>

#include "driver/sim/memory.h"

namespace cucache::detail::sim {

Status Memory::Reserve(int device, std::size_t bytes, void** address) {
  if (!options_.virtual_memory) return Status::kNotSupported;
  if (bytes == 0 || bytes % kPage != 0) return Status::kInvalidValue;
  if (bytes > options_.max_reservation) return Status::kOutOfMemory;
  const Allocation* reservation =
      Place(device, MemoryKind::kDevice, Origin::kReservation, bytes);
  if (reservation == nullptr) return Status::kOutOfMemory;
  *address = PointerTo(reservation->start);
  ledger_.ChargeMemory(options_.prices.reserve_addresses);
  return Status::kSuccess;
}

Status Memory::FreeReservation(void* address, std::size_t bytes) {
  Allocation* reservation = At(address);
  if (reservation == nullptr || reservation->origin != Origin::kReservation ||
      reservation->bytes != bytes) {
    return Status::kInvalidValue;
  }
  const auto mapped = mappings_.lower_bound(reservation->start);
  if (mapped != mappings_.end() && mapped->first < reservation->start + bytes) {
    return Status::kInvalidValue;
  }
  Release(*reservation);
  ledger_.ChargeMemory(options_.prices.free_addresses);
  return Status::kSuccess;
}

Status Memory::CreatePhysical(int device, std::size_t bytes,
                              PhysicalHandle* handle) {
  if (!options_.virtual_memory) return Status::kNotSupported;
  if (bytes == 0 || bytes % kPage != 0) return Status::kInvalidValue;
  if (!Fits(device, MemoryKind::kDevice, bytes)) return Status::kOutOfMemory;
  PhysicalAddress start = 0;
  if (options_.checked && !store_.Take(bytes, &start)) {
    return Status::kOutOfMemory;
  }
  if (free_handles_.empty()) {
    physical_.emplace_back();
    free_handles_.push_back(physical_.size());
  }
  *handle = free_handles_.back();
  free_handles_.pop_back();
  physical_[*handle - 1] = {.device = device, .bytes = bytes, .start = start};
  ledger_.ChargeMemory(options_.prices.create_physical.For(bytes));
  Hold(device, MemoryKind::kDevice, bytes);
  ++live_;
  return Status::kSuccess;
}

Status Memory::ReleasePhysical(PhysicalHandle handle) {
  if (handle - 1 >= physical_.size() || physical_[handle - 1].released) {
    log_.Add(Violation::Kind::kBadRelease,
             "physical handle " + std::to_string(handle) + " is not live");
    return Status::kInvalidValue;
  }
  Physical& physical = physical_[handle - 1];
  physical.released = true;
  ledger_.ChargeMemory(options_.prices.release_physical.For(physical.bytes));
  DropIfUnused(handle);
  return Status::kSuccess;
}

Status Memory::Map(void* address, std::size_t bytes, PhysicalHandle handle) {
  const Address start = AddressOf(address);
  const Allocation* reservation = Around(address);
  if (reservation == nullptr || reservation->origin != Origin::kReservation ||
      start % kPage != 0 ||
      bytes > reservation->start + reservation->bytes - start ||
      handle - 1 >= physical_.size() || physical_[handle - 1].released) {
    return Status::kInvalidValue;
  }
  Physical& physical = physical_[handle - 1];
  if (bytes != physical.bytes) return Status::kNotSupported;
  const auto next = mappings_.lower_bound(start + bytes);
  if (next != mappings_.begin()) {
    const auto& [other, mapping] = *std::prev(next);
    if (other + mapping.bytes > start) return Status::kInvalidValue;
  }
  if (options_.checked && !store_.Attach(start, bytes, physical.start)) {
    return Status::kOutOfMemory;
  }
  mappings_.emplace_hint(next, start, Mapping{bytes, handle, 0});
  ++physical.mappings;
  if (!std::exchange(physical.ever_mapped, true)) FillWithJunk(start, bytes);
  ledger_.ChargeMemory(options_.prices.map.For(bytes));
  return Status::kSuccess;
}

Status Memory::Grant(void* address, std::size_t bytes, DeviceSet devices) {
  const MappingRun run = Exactly(AddressOf(address), bytes);
  if (run.empty()) return Status::kInvalidValue;
  for (const auto& [start, mapping] : run) {
    const int owner = physical_[mapping.handle - 1].device;
    if (!options_.peer_access && devices != Only(owner)) {
      return Status::kInvalidDevice;
    }
  }
  for (auto& [start, mapping] : run) {
    mapping.access |= devices;
    ledger_.ChargeMemory(options_.prices.grant_access.For(mapping.bytes));
  }
  return Status::kSuccess;
}

Status Memory::Unmap(void* address, std::size_t bytes) {
  const MappingRun run = Exactly(AddressOf(address), bytes);
  if (run.empty()) return Status::kInvalidValue;
  if (options_.checked) PhysicalStore::Detach(AddressOf(address), bytes);
  for (const auto& [start, mapping] : run) {
    ledger_.ChargeMemory(options_.prices.unmap.For(mapping.bytes));
    --physical_[mapping.handle - 1].mappings;
    DropIfUnused(mapping.handle);
  }
  mappings_.erase(run.first, run.last);
  return Status::kSuccess;
}

int Memory::MappedDevice(const void* pointer) {
  const MappingRun run = Covering(AddressOf(pointer), 1);
  return run.empty() ? -1 : physical_[run.first->second.handle - 1].device;
}

std::vector<Extent> Memory::Extents(const Use& use) {
  std::vector<Extent> extents;
  const Address first = AddressOf(use.pointer);
  for (const auto& [start, mapping] : Covering(first, use.bytes)) {
    const Address from = std::max(start, first);
    const std::size_t bytes =
        std::min(start + mapping.bytes, first + use.bytes) - from;
    const PhysicalAddress at =
        physical_[mapping.handle - 1].start + (from - start);
    if (!extents.empty() &&
        extents.back().start + extents.back().use.bytes == at) {
      extents.back().use.bytes += bytes;
    } else {
      extents.push_back({{PointerTo(from), bytes, use.write}, at});
    }
  }
  return extents;
}

Memory::MappingRun Memory::Covering(Address start, std::size_t bytes) {
  const MappingRun none{mappings_.end(), mappings_.end()};
  auto first = mappings_.upper_bound(start);
  if (first == mappings_.begin() || start + bytes <= start) return none;
  --first;
  auto last = first;
  for (Address end = first->first; end < start + bytes; ++last) {
    if (last == mappings_.end() || last->first != end) return none;
    end += last->second.bytes;
  }
  return {first, last};
}

Memory::MappingRun Memory::Exactly(Address start, std::size_t bytes) {
  const MappingRun run = Covering(start, bytes);
  if (run.empty()) return run;
  const auto& [back, mapping] = *std::prev(run.last);
  const bool whole =
      run.first->first == start && back + mapping.bytes == start + bytes;
  return whole ? run : MappingRun{run.last, run.last};
}

bool Memory::ReachesMapped(Agent agent, int device, const Use& use) {
  const MappingRun run = Covering(AddressOf(use.pointer), use.bytes);
  if (run.empty()) {
    return Refuse(Violation::Kind::kUseAfterRelease, use, "is not all mapped");
  }
  // Between devices that cannot be peers, only a peer copy goes by the host.
  const bool staged = agent == Agent::kHost ||
                      (agent == Agent::kPeerCopy && !options_.peer_access);
  const DeviceSet needed = staged ? ~DeviceSet{0} : Only(device);
  return std::all_of(run.begin(), run.end(),
                     [&](const auto& entry) {
                       return (entry.second.access & needed) != 0;
                     }) ||
         Refuse(Violation::Kind::kNoAccess, use,
                "is mapped, but access has not been granted");
}

void Memory::DropIfUnused(PhysicalHandle handle) {
  const Physical& physical = physical_[handle - 1];
  if (!physical.released || physical.mappings > 0) return;
  account(physical.device, MemoryKind::kDevice).held -= physical.bytes;
  if (options_.checked) store_.Give(physical.start, physical.bytes);
  free_handles_.push_back(handle);
  --live_;
}

}  // namespace cucache::detail::sim
