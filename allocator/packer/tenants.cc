#include "packer/tenants.h"

#include <utility>

namespace cucache::detail {

RealBlock::RealBlock(const ManagerState& manager, std::size_t bytes,
                     std::size_t alignment)
    : allocator_(manager.allocator),
      stream_(manager.stream),
      bytes_(bytes),
      data_(static_cast<char*>(allocator_.Allocate({.bytes = bytes,
                                                    .alignment = alignment,
                                                    .device = manager.device,
                                                    .stream = stream_}))) {}

RealBlock::~RealBlock() { allocator_.FreeNoThrow(data_, stream_); }

char* Tenant::Data() const {
  if (waiting()) {
    throw InvalidArgument(
        "a declared virtual buffer has no memory until its manager's Commit()");
  }
  return home.block ? home.block->data() + home.offset : nullptr;
}

void Tenant::MoveTo(Home new_home) noexcept {
  if (!alive()) return;
  home = std::move(new_home);
  if (listener) listener(home.block->data() + home.offset);
}

void Tenant::Leave() noexcept {
  for (Tenant* neighbour : neighbours) neighbour->neighbours.erase(this);
  neighbours.clear();
  listener = nullptr;
  home = {};
  std::exchange(manager, nullptr)->tenants.erase(id);
}

std::shared_ptr<RealBlock> ManagerState::NewBlock(std::size_t bytes,
                                                  std::size_t alignment) {
  auto block = std::make_shared<RealBlock>(*this, bytes, alignment);
  if (blocks.size() == blocks.capacity()) {
    std::erase_if(blocks, [](const auto& old) { return old.expired(); });
    blocks.reserve(2 * blocks.size());
  }
  blocks.push_back(block);
  return block;
}

RealBlocks ManagerState::Blocks() const {
  RealBlocks held;
  for (const auto& weak : blocks) {
    if (auto block = weak.lock()) held.push_back(std::move(block));
  }
  return held;
}

Tenants ManagerState::Select(bool (*wanted)(const Tenant&)) const {
  Tenants selected;
  for (const auto& [id, tenant] : tenants) {
    if (wanted(*tenant)) selected.push_back(tenant);
  }
  return selected;
}

}  // namespace cucache::detail
