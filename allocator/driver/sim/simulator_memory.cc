// Simulator's calls that take and give back memory.
#include "cucache/simulator.h"
#include "driver/sim/machine.h"

namespace cucache {

using detail::Failed;
using detail::sim::Machine;
using detail::sim::Origin;

Status Simulator::Allocate(int device, MemoryKind kind, std::size_t bytes,
                           void** pointer) {
  Machine& m = *machine_;
  return m.Run(Call::kAllocate, device, [&] {
    return m.memory.Allocate(device, kind, Origin::kPlain, bytes, pointer);
  });
}

Status Simulator::AllocatePitch(int device, std::size_t row_bytes,
                                std::size_t rows, void** pointer,
                                std::size_t* pitch) {
  Machine& m = *machine_;
  return m.Run(Call::kAllocatePitch, device, [&] {
    const std::size_t padded =
        detail::sim::RoundUp(row_bytes, detail::sim::kPitchAlignment);
    std::size_t bytes = 0;
    if (padded < row_bytes || __builtin_mul_overflow(padded, rows, &bytes)) {
      return Status::kOutOfMemory;
    }
    const Status status = m.memory.Allocate(device, MemoryKind::kDevice,
                                            Origin::kPitched, bytes, pointer);
    if (!Failed(status)) *pitch = padded;
    return status;
  });
}

Status Simulator::Release(int device, MemoryKind kind, void* pointer) {
  Machine& m = *machine_;
  return m.Run(Call::kRelease, device, [&] {
    if (pointer == nullptr) return Status::kSuccess;
    detail::sim::Allocation* allocation = m.memory.At(pointer);
    // cudaFree takes device and managed memory alike.
    if (allocation == nullptr || allocation->origin == Origin::kReservation ||
        allocation->origin == Origin::kAdopted ||
        (allocation->kind == MemoryKind::kPinned) !=
            (kind == MemoryKind::kPinned)) {
      m.log.Add(Violation::Kind::kBadRelease,
                detail::sim::Hex(pointer) + " is not the start of a live " +
                    Name(kind) + " allocation");
      return Status::kInvalidValue;
    }
    if (m.options.checked) {
      if (m.options.release_ruins_capture) {
        const Status status = m.streams.RefuseIfCapturing(allocation->device);
        if (Failed(status)) return status;
      }
      if (m.options.release_waits) {
        m.work.FinishDevice(allocation->device);
        // That work may have included a stream-ordered free of this block.
        if (!allocation->live) return Status::kInvalidValue;
      }
      m.races.Retire(pointer, allocation->bytes);
    }
    m.ledger.ChargeRelease(kind, allocation->bytes,
                           allocation->origin == Origin::kStreamOrdered);
    m.memory.Release(*allocation);
    return Status::kSuccess;
  });
}

Status Simulator::MappingGranularity(int device, std::size_t* bytes) {
  const Status status = machine_->calls.Enter(Call::kMappingGranularity);
  if (Failed(status)) return status;
  if (!machine_->Exists(device)) return Status::kInvalidDevice;
  if (!machine_->options.virtual_memory) return Status::kNotSupported;
  *bytes = detail::sim::kPage;
  return Status::kSuccess;
}

Status Simulator::ReserveAddresses(int device, std::size_t bytes,
                                   void** address) {
  Machine& m = *machine_;
  return m.Run(Call::kReserveAddresses, device,
               [&] { return m.memory.Reserve(device, bytes, address); });
}

Status Simulator::FreeAddresses(int device, void* address, std::size_t bytes) {
  Machine& m = *machine_;
  return m.Run(Call::kFreeAddresses, device,
               [&] { return m.memory.FreeReservation(address, bytes); });
}

Status Simulator::CreatePhysical(int device, std::size_t bytes,
                                 PhysicalHandle* handle) {
  Machine& m = *machine_;
  return m.Run(Call::kCreatePhysical, device,
               [&] { return m.memory.CreatePhysical(device, bytes, handle); });
}

Status Simulator::ReleasePhysical(int device, PhysicalHandle handle) {
  Machine& m = *machine_;
  return m.Run(Call::kReleasePhysical, device,
               [&] { return m.memory.ReleasePhysical(handle); });
}

Status Simulator::Map(int device, void* address, std::size_t bytes,
                      PhysicalHandle handle) {
  Machine& m = *machine_;
  return m.Run(Call::kMap, device,
               [&] { return m.memory.Map(address, bytes, handle); });
}

Status Simulator::GrantAccess(int device, void* address, std::size_t bytes) {
  Machine& m = *machine_;
  return m.Run(Call::kGrantAccess, device, [&] {
    return m.memory.Grant(address, bytes,
                          m.options.peer_access ? ~detail::sim::DeviceSet{0}
                                                : detail::sim::Only(device));
  });
}

Status Simulator::Unmap(int device, void* address, std::size_t bytes) {
  Machine& m = *machine_;
  return m.Run(Call::kUnmap, device, [&] { return m.Unmap(address, bytes); });
}

}  // namespace cucache
