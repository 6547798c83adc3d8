// One allocation with the log of its uses, and the copies between such.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "buffer/device_link.h"
#include "buffer/use_log.h"

namespace cucache::detail {

// The owner provides the locking.
class Memory {
 public:
  enum class Uses {
    kAllLogged,
    // The pointer is also the user's, with the guarantees of Malloc and Free.
    kSomeUnlogged,
  };

  // Runs pressure callbacks, so the caller holds no lock.
  Memory(std::shared_ptr<DeviceLink> link, std::size_t bytes, MemoryKind kind,
         StreamRef stream, Uses uses);
  // Pageable host memory.
  Memory(std::shared_ptr<DeviceLink> link, std::size_t bytes);
  // Only pageable memory has to wait for its uses here.
  ~Memory();

  char* data() const { return data_; }
  DeviceLink& link() const { return *link_; }
  std::optional<MemoryKind> kind() const { return kind_; }  // None if pageable.
  UseLog& log() { return log_; }

 private:
  bool GiveBack() noexcept;
  // The order of Free that covers the uses which are not logged.
  StreamRef FreeOrder() const;

  const std::shared_ptr<DeviceLink> link_;
  const std::optional<MemoryKind> kind_;
  const Uses uses_;
  const bool streamless_ = false;  // It was taken with no stream.
  char* data_ = nullptr;
  UseLog log_;
};

// One end of a copy.
struct Place {
  const void* address;
  Memory* memory = nullptr;  // Null for the caller's own host memory.
  bool counted = true;       // In GetTraffic.

  // -1 unless it is device memory.
  int device() const {
    return memory != nullptr && memory->kind() == MemoryKind::kDevice
               ? memory->link().device()
               : -1;
  }
};

// These order the work, queue it, log it and count it. If it cannot be queued
// they throw DriverError, and no byte has changed.
void Copy(const Queue& queue, const Place& to, const Place& from,
          std::size_t bytes);
void Zero(const Queue& queue, const Place& to, std::size_t bytes);

}  // namespace cucache::detail
