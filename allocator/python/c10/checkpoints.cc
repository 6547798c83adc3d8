// The part of the allocator that puts blocks back at their old addresses, for
// the graphs that have those baked in.
#include "allocator.h"

namespace cucache::pytorch {
namespace {

struct Checkpoint final : api::AllocatorState {
  PrivatePool* pool = nullptr;
  TensorAccounts::Blocks blocks;
};

TensorAccounts::Blocks BlocksOf(const TensorAccounts& accounts,
                                const PrivatePool& pool) {
  TensorAccounts::Blocks blocks;
  for (const auto& entry : accounts.Copy()) {
    if (entry.second.pool == &pool) blocks.insert(entry);
  }
  return blocks;
}

}  // namespace

std::shared_ptr<api::AllocatorState> Allocator::getCheckpointState(
    DeviceIndex device, MempoolId_t id) {
  TORCH_CHECK(pools_.Users(device, id) > 0,
              "cannot checkpoint a pool that no graph is using");
  auto checkpoint = std::make_shared<Checkpoint>();
  checkpoint->pool = &pools_.Get(device, id);
  checkpoint->blocks = BlocksOf(accounts_, *checkpoint->pool);
  return checkpoint;
}

api::CheckpointDelta Allocator::setCheckpointPoolState(
    DeviceIndex device, std::shared_ptr<api::AllocatorState> state) {
  const auto& checkpoint = dynamic_cast<const Checkpoint&>(*state);
  api::CheckpointDelta delta;
  for (const auto& [pointer, block] : BlocksOf(accounts_, *checkpoint.pool)) {
    raw_delete(pointer);
    delta.ptrs_freed.push_back(pointer);
  }
  pools_.Restore(*checkpoint.pool, checkpoint.blocks);
  for (const auto& [pointer, block] : checkpoint.blocks) {
    Admit(pointer, block);
    delta.dataptrs_allocd.push_back(Own(pointer, device));
  }
  return delta;
}

bool Allocator::checkPoolLiveAllocations(
    DeviceIndex device, MempoolId_t id,
    const std::unordered_set<void*>& expected) {
  std::unordered_set<void*> live;
  for (const auto& entry : BlocksOf(accounts_, pools_.Get(device, id))) {
    live.insert(entry.first);
  }
  return live == expected;
}

#if CUCACHE_TORCH_SINCE(13)
c10::DataPtr Allocator::allocateWithAddress(size_t bytes, void* address) {
  if (bytes == 0) return allocate(0);
  KnownStream& stream = CurrentStream();
  PrivatePool* const pool = pools_.Route(stream);
  if (pool == nullptr) {
    // cucache cannot be asked for an address, but the latest block of a size to
    // be freed is the first to be given out again.
    c10::DataPtr block = allocate(bytes);
    TORCH_CHECK(block.get() == address, "cucache cannot allocate at ", address,
                " outside a private pool. Allocate and restore the tensor "
                "inside torch.cuda.use_mem_pool.");
    return block;
  }
  TensorBlock block = Describe(bytes, stream);
  TORCH_CHECK(pools_.TakeAt(*pool, block, address), "cannot allocate ", bytes,
              " bytes at ", address,
              ": the pool has no such free memory for this stream.");
  Admit(address, std::move(block));
  return Own(address, stream.device);
}
#endif

}  // namespace cucache::pytorch
