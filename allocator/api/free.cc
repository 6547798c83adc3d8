// Free and RecordStream: the hit, and the one slow function that serves
// whatever the hit does not.
#include "api/destination.h"
#include "api/state.h"
#include "base/messages.h"
#include "base/tags.h"

namespace cucache {
namespace detail {
namespace {

[[noreturn]] void ThrowOverrun(const void* pointer, const LiveBlock& block,
                               std::size_t past_end) {
  const std::size_t bytes = block.users.checked_bytes;
  throw GuardViolation(
      "the block of " + std::to_string(bytes) + " bytes at " +
      FormatPointer(pointer) +
      (block.tag != 0 ? ", tagged " + Quote(TagName(block.tag)) + "," : "") +
      " was overrun: its guard bytes changed, first at offset " +
      std::to_string(bytes + past_end));
}

// A wait that fails has most likely met a kernel's fault, which the free is to
// report, as cudaFree does. One that a capture forbade is only put off.
void CheckWait(AllocatorState& state, Status status) {
  if (status != Status::kCaptureUnsupported && status != Status::kUnloading) {
    state.devices.driver()->Check(status, "wait for the device in a free");
  }
}

[[gnu::noinline]] void WaitForHeldBack(AllocatorState& state, Pool& pool) try {
  Status status = pool.WaitForHeldBack();
  if (status != Status::kSuccess && status != Status::kCaptureUnsupported) {
    status = pool.WaitForHeldBack();  // See TryTwice.
  }
  CheckWait(state, status);
} catch (const std::bad_alloc&) {
  return;  // The next free waits.
}

// Finds the block and who may be using it, waits if it must, tells the
// observers and puts the block away. `stream` is the effective one. Sets
// `*taken` once the block is no longer live.
void TakeBack(AllocatorState& state, void* pointer, StreamRef stream,
              StreamKey name, bool* taken) {
  LiveBlock block;
  Pool& pool = state.pools.Locate(pointer, "free", &block);
  Destination destination = FindDestination(state, pool, block, stream, name);
  Recorder* recorder = state.observers.recorder();
  // Made in one step, as GCC would first clear an empty optional.
  auto entry = recorder == nullptr
                   ? std::nullopt
                   : std::make_optional<Recorder::Entry>(
                         *recorder, "free",
                         Recorder::Origin(pool.device(), pool.kind(),
                                          destination.caller, stream));
  if (entry) destination.observer = &*entry;

  // The device cannot be waited for, nor memory released, during a capture.
  const bool capturing = destination.caller.capture.capturing;
  const std::size_t checked = block.users.checked_bytes;
  const bool must_be_idle = checked != 0 || !state.options.cache_memory;
  std::optional<std::size_t> damage;
  Status waited = Status::kSuccess;
  if (!capturing && (must_be_idle || stream == StreamRef::Synchronous())) {
    waited = WaitForUsers(state, pool, &destination, must_be_idle);
    if (checked != 0 && destination.after.empty() &&
        destination.graphs.empty()) {
      damage = state.observers.Check(pool, pointer, checked);
    }
  }
  state.observers.Freeing(pointer);

  if (stream == StreamRef::Deferred() && !destination.after.empty()) {
    Timeline* whole = state.devices.Timelines(pool.device()).whole.get();
    destination.caller = {kDeviceKey, whole, nullptr, pool.device()};
  }
  destination.hit_name = state.OpenShortcut(pool, destination.caller);
  const Freed freed = pool.heap().Free(pointer, destination);
  if (freed == Freed::kNo) state.pools.ThrowBadPointer(pointer, "free");
  *taken = true;
  if (freed == Freed::kWaitIsDue && !capturing) WaitForHeldBack(state, pool);
  if (stream == StreamRef::Synchronous() && !capturing &&
      waited == Status::kSuccess) {
    pool.AfterWaitInFree();
  }
  if (!state.options.cache_memory && !capturing) {
    try {
      pool.GiveBackUnused();
    } catch (const DriverError&) {
      // The next call releases it, or says why not.
    }
  }
  if (damage) ThrowOverrun(pointer, block, *damage);
  if (stream == StreamRef::Synchronous()) CheckWait(state, waited);
}

// With no host memory to note its users in, a block can still be taken back
// once they have all finished, unless a graph may be among them.
bool TakeBackIdle(AllocatorState& state, void* pointer) {
  const auto is_plain = [&](Holdings& held) {
    const Block* block = held.inventory.Find(pointer);
    if (block == nullptr || !block->live()) return false;
    const auto users = held.users.find(block);
    return users == held.users.end() || users->second.graphs.empty();
  };
  Pool* pool =
      state.pools.Find([&](Pool& each) { return each.heap().With(is_plain); });
  if (pool == nullptr || state.captures.expected() ||
      state.devices.WaitForAll() != Status::kSuccess) {
    return false;
  }
  state.observers.Freeing(pointer);
  return pool->heap().Free(pointer, {}) != Freed::kNo;
}

[[gnu::noinline]] void FreeSlowly(AllocatorState& state, void* pointer,
                                  StreamRef stream, StreamKey name) {
  for (bool last_try = false;; last_try = true) {
    bool taken = false;
    try {
      return TakeBack(state, pointer, stream, name, &taken);
    } catch (const std::bad_alloc&) {
      if (taken || (last_try && TakeBackIdle(state, pointer))) return;
      if (last_try) throw;
    }
  }
}

// Lets the next wait for its device ask which peers can reach the block.
// Returns its pool, or null if it is not device memory.
[[gnu::noinline]] Pool* NoteForPeers(AllocatorState& state,
                                     const void* pointer) {
  Pool* pool = state.pools.Find([&](Pool& each) {
    return each.kind() == MemoryKind::kDevice &&
           each.heap().With([&](Holdings& held) {
             return held.inventory.Find(pointer) != nullptr;
           });
  });
  if (pool != nullptr) {
    state.devices.Timelines(pool->device()).whole->NoteBlock(pointer);
  }
  return pool;
}

// The hit of a call that must first ask CUDA, or wait for the lock.
[[gnu::noinline, gnu::flatten]] void FreeAsking(AllocatorState& state,
                                                void* pointer,
                                                StreamRef given) {
  if (pointer == nullptr || state.forked) return;
  const StreamRef stream = state.Effective(given);
  auto [pool, name] =
      state.shortcuts.Ask<Shortcuts::Call::kFree>(stream, state.devices);
  if (stream.any_stream()) {
    if (!given.any_stream()) state.WarnIfCaptureRefuses("free");
    if (state.devices.known_count() > 1) {
      Pool* owner = NoteForPeers(state, pointer);
      if (pool != nullptr) pool = owner;
    }
  }
  if (pool != nullptr &&
      (RoleOf(name) != Role::kRaw || !pool->WantsRawMarks())) {
    const Freed freed = pool->heap().FreeByName(name, pointer);
    if (freed == Freed::kWaitIsDue) WaitForHeldBack(state, *pool);
    if (freed != Freed::kNo) return;
  }
  FreeSlowly(state, pointer, stream, name);
}

[[gnu::noinline]] bool FreeAskingNoThrow(AllocatorState& state, void* pointer,
                                         StreamRef stream) noexcept {
  try {
    FreeAsking(state, pointer, stream);
    return true;
  } catch (const std::exception& error) {
    Warn(error.what());
    return false;
  }
}

[[gnu::always_inline]] inline bool Hit(const AllocatorState& state,
                                       const void* pointer, StreamRef stream) {
  const auto [pool, name] = state.shortcuts.For<Shortcuts::Call::kFree>(stream);
  return pool != nullptr && pool->heap().TryFree(name, pointer);
}

}  // namespace
}  // namespace detail

using detail::FreeAsking;
using detail::FreeAskingNoThrow;
using detail::Hit;

void CuMemoryAllocator::Free(void* pointer) {
  if (!Hit(*state_, pointer, detail::InOrderIfAsync()))
    FreeAsking(*state_, pointer, {});
}

void CuMemoryAllocator::Free(void* pointer, StreamRef stream) {
  if (!Hit(*state_, pointer, stream)) FreeAsking(*state_, pointer, stream);
}

bool CuMemoryAllocator::FreeNoThrow(void* pointer) noexcept {
  return Hit(*state_, pointer, detail::InOrderIfAsync()) ||
         FreeAskingNoThrow(*state_, pointer, {});
}

bool CuMemoryAllocator::FreeNoThrow(void* pointer, StreamRef stream) noexcept {
  return Hit(*state_, pointer, stream) ||
         FreeAskingNoThrow(*state_, pointer, stream);
}

void CuMemoryAllocator::RecordStream(void* pointer, StreamRef stream) {
  using detail::Recorder;
  if (pointer == nullptr || state_->forked) return;
  constexpr const char* kAction = "record a stream for";
  detail::LiveBlock block;
  detail::Pool& pool = state_->pools.Locate(pointer, kAction, &block);
  detail::Caller caller;
  stream = state_->Effective(stream);
  if (!pool.heap().AddUsers(pointer, UsersOn(*state_, pool, stream, &caller))) {
    state_->pools.ThrowBadPointer(pointer, kAction);
  }
  if (Recorder* recorder = state_->observers.recorder()) {
    Recorder::Entry(*recorder, "use",
                    {pool.device(), pool.kind(), caller, stream})
        .Saw(detail::AddressOf(pointer));
  }
}

}  // namespace cucache
