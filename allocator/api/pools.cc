#include "api/pools.h"

#include "base/messages.h"
#include "cucache/error.h"
#include "pool/arena_pool.h"
#include "pool/direct_pool.h"

namespace cucache::detail {

void CheckKind(MemoryKind kind) {
  if (static_cast<unsigned>(kind) >= kMemoryKinds) {
    throw InvalidArgument("unknown memory kind");
  }
}

Pool& Pools::Of(int device, MemoryKind kind) {
  CheckKind(kind);
  const int slot = device * kMemoryKinds + static_cast<int>(kind);
  if (count_.load(std::memory_order_acquire) != 0) {
    if (Pool* pool = slots_[slot].load(std::memory_order_acquire)) return *pool;
  }
  const std::lock_guard lock(mutex_);
  if (count_ == 0) {
    const int count = devices_.count() * kMemoryKinds;
    slots_ = std::make_unique<std::atomic<Pool*>[]>(count);
    count_ = count;
  }
  if (slots_[slot] == nullptr) {
    const SourceSettings settings{
        *devices_.driver(), device, kind, options_.nvtx,
        kind == MemoryKind::kDevice ? segment_log.get() : nullptr};
    const DeviceTimelines& timelines = devices_.Timelines(device);
    if (SourceFor(options_, kind) == Source::kDirect) {
      owned_.push_back(
          std::make_unique<DirectPool>(settings, options_, timelines));
    } else {
      owned_.push_back(
          std::make_unique<ArenaPool>(settings, options_, timelines));
    }
    slots_[slot] = owned_.back().get();
  }
  return *slots_[slot];
}

void Pools::CloseHits() const {
  ForEach([](Pool& pool) { pool.heap().CloseHits(); });
}

void Pools::CloseGraph(const GraphMemory& graph) const noexcept try {
  ForEach([&](Pool& pool) {
    pool.heap().With([&](Holdings& held) { held.graphs.Close(graph); });
  });
} catch (const std::bad_alloc&) {
  return;
}

Pool& Pools::Locate(const void* pointer, const char* action,
                    LiveBlock* found) const {
  Pool* pool =
      Find([&](Pool& each) { return each.heap().Inspect(pointer, found); });
  if (pool == nullptr) ThrowBadPointer(pointer, action);
  return *pool;
}

void Pools::ThrowBadPointer(const void* pointer, const char* action) const {
  std::optional<Block> block;
  Find([&](Pool& pool) {
    block = pool.heap().With(BlockAround, pointer);
    return block.has_value();
  });
  std::string cause =
      "this allocator does not hold that address (a foreign pointer, or a "
      "double free of memory since released)";
  if (block && block->live()) {
    cause = "it is an interior pointer, " +
            std::to_string(AddressOf(pointer) - block->address) +
            " bytes into the live block at " +
            FormatPointer(PointerTo(block->address));
  } else if (block) {
    cause = "that memory is already free (a double free, or a stale pointer)";
  }
  throw BadPointer(std::string("cannot ") + action + " " +
                   FormatPointer(pointer) + ": " + cause);
}

}  // namespace cucache::detail
