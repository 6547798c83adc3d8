// What a manager and its buffers share: real blocks, and their tenants.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <unordered_set>
#include <vector>

#include "cucache/virtual_manager.h"

namespace cucache::detail {

// Its tenants own it, so it goes back to the cache when the last one leaves.
class RealBlock {
 public:
  RealBlock(const ManagerState& manager, std::size_t bytes,
            std::size_t alignment);
  RealBlock(const RealBlock&) = delete;
  RealBlock& operator=(const RealBlock&) = delete;
  ~RealBlock();

  char* data() const { return data_; }
  std::uintptr_t address() const {
    return reinterpret_cast<std::uintptr_t>(data_);
  }
  std::size_t size() const { return bytes_; }

 private:
  CuMemoryAllocator& allocator_;
  StreamRef stream_;
  std::size_t bytes_;
  char* data_;
};
using RealBlocks = std::vector<std::shared_ptr<RealBlock>>;

// Where a tenant lives.
struct Home {
  std::shared_ptr<RealBlock> block;
  std::size_t offset = 0;
};

// A virtual buffer. Regions and Dependencies keep this record after its death.
struct Tenant {
  bool alive() const { return manager != nullptr; }
  bool waiting() const { return alive() && bytes != 0 && !home.block; }
  // What it takes of a block.
  std::size_t footprint() const {
    return (bytes + kMinAlignment - 1) / kMinAlignment * kMinAlignment;
  }
  // Throws InvalidArgument if it is waiting.
  char* Data() const;

  // Does nothing if it has died, as it can in a pressure callback.
  void MoveTo(Home new_home) noexcept;
  void Leave() noexcept;

  std::shared_ptr<ManagerState> manager;
  std::uint64_t id = 0;
  std::size_t bytes = 0;
  std::size_t alignment = kMinAlignment;
  std::optional<Lifetime> lifetime;
  std::unordered_set<Tenant*> neighbours;  // Symmetric, and all alive.
  Home home;
  std::function<void(void*)> listener;
};
using Tenants = std::vector<std::shared_ptr<Tenant>>;

struct ManagerState {
  // Calls the allocator, whose pressure callbacks may drop tenants.
  std::shared_ptr<RealBlock> NewBlock(std::size_t bytes, std::size_t alignment);
  // Both oldest first, so that no plan depends on an address.
  RealBlocks Blocks() const;
  Tenants Select(bool (*wanted)(const Tenant&)) const;

  CuMemoryAllocator& allocator;
  StreamRef stream;
  int device;
  PackStrategy strategy;
  std::uint64_t next_id = 0;
  std::map<std::uint64_t, std::shared_ptr<Tenant>> tenants{};
  std::vector<std::weak_ptr<RealBlock>> blocks{};
};

}  // namespace cucache::detail
