// The simulated devices' memory: allocations, mappings, and who may touch them.
// It knows nothing of streams or work. The machine's lock is held throughout.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "driver/sim/address_space.h"
#include "driver/sim/common.h"
#include "driver/sim/ledger.h"
#include "driver/sim/physical_store.h"

namespace cucache::detail::sim {

enum class Origin {
  kPlain,
  kPitched,
  kStreamOrdered,  // cudaMallocAsync's, which outlive a reset of the device.
  kReservation,    // Addresses only.
  kAdopted,        // Memory that something else owns: see Memory::Adopt.
};

struct Allocation {
  Address start = 0;
  std::size_t bytes = 0;
  // Its share of the address space, which may begin before `start`.
  Address slot = 0;
  std::size_t slot_bytes = 0;
  int device = 0;
  MemoryKind kind = MemoryKind::kDevice;
  Origin origin = Origin::kPlain;
  bool live = false;
  unsigned flags = 0;  // As given to the stand-in for pinned memory.
  std::shared_ptr<void> companion;  // Dropped when the allocation is released.
  // Once released: the head of its list of spares, and its successor there.
  Allocation** spares = nullptr;
  Allocation* next_spare = nullptr;
};

// What touches memory. Each may reach different things.
enum class Agent { kKernel, kCopy, kPeerCopy, kHost };

class Memory {
 public:
  struct Account {
    std::size_t held = 0;
    std::size_t peak = 0;
  };
  struct Device {
    std::array<Account, kMemoryKinds> accounts;
    std::size_t external = 0;  // Held by other processes.
    DeviceSet peers = 0;       // Whose allocations its kernels may reach.
  };

  Memory(const SimulatorOptions& options, Ledger& ledger, ViolationLog& log)
      : options_(options),
        ledger_(ledger),
        log_(log),
        devices_(options.devices) {}

  Status Allocate(int device, MemoryKind kind, Origin origin, std::size_t bytes,
                  void** pointer);
  void Release(Allocation& allocation);
  // Makes host memory count as an allocation, at no cost in capacity, until it
  // is disowned or the device is reset. Null if it overlaps an allocation.
  Allocation* Adopt(int device, MemoryKind kind, void* start,
                    std::size_t bytes);
  void Disown(const Allocation& adopted);
  void ResetDevice(int device);
  // The live allocation that starts at, or that contains, an address; or null.
  Allocation* At(const void* pointer);
  const Allocation* Around(const void* pointer) const;
  // The device whose memory is at `pointer`, or -1; and whether kernels on
  // `device` may use that memory.
  int DeviceAt(const void* pointer);
  bool IsOpenTo(int device, const void* pointer);
  // Reports a violation unless `agent`, on `device`, may make this use.
  bool Reaches(Agent agent, int device, const Use& use);

  // The virtual memory API, in virtual_memory.cc.
  Status Reserve(int device, std::size_t bytes, void** address);
  Status FreeReservation(void* address, std::size_t bytes);
  Status CreatePhysical(int device, std::size_t bytes, PhysicalHandle* handle);
  Status ReleasePhysical(PhysicalHandle handle);
  Status Map(void* address, std::size_t bytes, PhysicalHandle handle);
  Status Grant(void* address, std::size_t bytes, DeviceSet devices);
  Status Unmap(void* address, std::size_t bytes);
  // The device whose memory is mapped at `pointer`, or -1.
  int MappedDevice(const void* pointer);
  // Where a use falls in physical memory; empty unless all of it is mapped.
  std::vector<Extent> Extents(const Use& use);

  Device& device(int index) { return devices_.at(index); }
  Account& account(int device, MemoryKind kind) {
    return devices_[device].accounts[static_cast<int>(kind)];
  }
  std::size_t FreeBytes(int device);
  std::size_t live() const { return live_; }

 private:
  struct Physical {
    int device = 0;
    std::size_t bytes = 0;
    PhysicalAddress start = 0;  // Only when checked.
    bool released = false;
    bool ever_mapped = false;
    int mappings = 0;
  };
  struct Mapping {
    std::size_t bytes = 0;
    PhysicalHandle handle = 0;
    DeviceSet access = 0;
  };
  using Mappings = std::map<Address, Mapping>;
  struct MappingRun {
    Mappings::iterator first, last;
    Mappings::iterator begin() const { return first; }
    Mappings::iterator end() const { return last; }
    bool empty() const { return first == last; }
  };

  bool Fits(int device, MemoryKind kind, std::size_t footprint);
  void Hold(int device, MemoryKind kind, std::size_t footprint);
  Allocation* Place(int device, MemoryKind kind, Origin origin,
                    std::size_t bytes);
  Allocation* NewSlot(bool large, std::size_t slot_bytes, std::size_t offset);
  void MergeSpares();
  void FillWithJunk(Address start, std::size_t bytes) const;
  void Discard(Address start, std::size_t bytes) const;
  bool Refuse(Violation::Kind kind, const Use& use, const char* why);

  // The mappings that cover a range with no hole; empty if they do not.
  MappingRun Covering(Address start, std::size_t bytes);
  // The same, but empty too if the range splits a mapping.
  MappingRun Exactly(Address start, std::size_t bytes);
  bool ReachesMapped(Agent agent, int device, const Use& use);
  void DropIfUnused(PhysicalHandle handle);

  const SimulatorOptions& options_;
  Ledger& ledger_;
  ViolationLog& log_;
  std::vector<Device> devices_;
  std::size_t live_ = 0;

  AddressSpace small_{std::size_t{64} << 20};
  AddressSpace large_{std::size_t{1} << 30};
  // A released allocation stays in these as a spare, to be the next of its
  // size: its address is reissued at once, and cheaply.
  std::map<Address, Allocation> allocations_;
  std::unordered_map<Address, Allocation*> by_start_;
  std::unordered_map<std::size_t, Allocation*> spares_;

  PhysicalStore store_;
  std::vector<Physical> physical_;  // A handle is an index, plus one.
  std::vector<PhysicalHandle> free_handles_;
  Mappings mappings_;
};

}  // namespace cucache::detail::sim
