// What cudaDeviceReset does to an allocator, whether or not it is announced.
#include "api/state.h"
#include "base/fork.h"

namespace cucache::detail {
namespace {

// So that one thread deals with a reset, for every allocator.
struct ResetNotice {
  std::mutex mutex;
};

Status ResetPools(AllocatorState& state, int device, Pool::Memory memory) {
  Status status = Status::kSuccess;
  state.pools.ForEach([&](Pool& pool) {
    if (pool.device() == device && status == Status::kSuccess) {
      state.observers.NoteReset(pool);
      status = pool.Reset(memory);
    }
  });
  if (status != Status::kSuccess) return status;
  state.streams.Abandon(device);
  state.pools.CloseHits();
  return status;
}

}  // namespace

void AllocatorState::BeforeDeviceReset(int device) {
  if (forked) return;
  Driver& cuda = *devices.driver();
  device = devices.Choose(device);
  NoticeReset(device);
  // Its blocks may be in use on other devices, and theirs on it.
  cuda.Check(devices.WaitForAll(), "wait for the devices before a reset");
  cuda.Check(ResetPools(*this, device, Pool::Memory::kHeld),
             "release the device's memory before its reset");
  Timeline::AbandonAll(cuda, device);
  devices.ContextOf(device) = 0;
}

bool AllocatorState::NoticeReset(int device) {
  if (devices.InSameContext(device)) return false;
  const bool used = devices.ContextOf(device) != 0;
  const std::lock_guard lock(OfThisProcess<ResetNotice>().mutex);
  Driver& cuda = *devices.driver();
  const std::uint64_t context = cuda.ContextId(device);
  // Streams are shared, so all allocators learn of it at once.
  auto stale = StartedAllocators();
  std::erase_if(stale, [&](const auto& other) {
    if (other->devices.known_count() == 0 ||
        other->devices.driver().get() != &cuda) {
      return true;
    }
    const std::uint64_t known = other->devices.ContextOf(device);
    return known == 0 || known == context;
  });
  if (!stale.empty()) Timeline::AbandonAll(cuda, device);
  for (const auto& other : stale) {
    ResetPools(*other, device, Pool::Memory::kDestroyed);
    other->devices.ContextOf(device) = context;
  }
  devices.ContextOf(device) = context;
  return used || !stale.empty();
}

}  // namespace cucache::detail
