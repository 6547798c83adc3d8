// Free and RecordStream: the hit, and the one slow function that serves
// whatever the hit does not.
#include "api/destination.h"
#include "api/state.h"
#include "base/messages.h"
#include "base/tags.h"
#include "order/peers.h"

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

// Whether the lane of that name covers all who may be using a block.
bool NameIsEnough(const Pool& pool, StreamKey name) {
  if (name == kDeviceKey) return !Peers::Any(pool.device());
  return RoleOf(name) != Role::kRaw || !pool.WantsRawMarks();
}

// Finds the block and who may be using it, waits if it must, tells the
// observers and puts the block away.
[[gnu::noinline]] void FreeSlowly(AllocatorState& state, void* pointer,
                                  StreamRef stream) {
  if (pointer == nullptr || state.forked) return;
  stream = state.Effective(stream);
  const auto [guess, name] =
      state.shortcuts.Ask<Shortcuts::Call::kFree>(stream, state.devices);
  if (guess != nullptr && NameIsEnough(*guess, name)) {
    const Freed freed = guess->heap().FreeByName(name, pointer);
    if (freed == Freed::kWaitIsDue) guess->WaitForHeldBack();
    if (freed != Freed::kNo) return;
  }

  LiveBlock block;
  Pool& pool = state.pools.Locate(pointer, "free", &block);
  Destination destination = FindDestination(state, pool, block, stream, name);
  std::optional<Recorder::Entry> entry;
  if (Recorder* recorder = state.observers.recorder()) {
    destination.observer =
        &entry.emplace(*recorder, "free",
                       Recorder::Origin(pool.device(), pool.kind(),
                                        destination.caller, stream));
  }

  // The device cannot be waited for, nor memory released, during a capture.
  const bool capturing = destination.caller.capture.capturing;
  const std::size_t checked = block.users.checked_bytes;
  const bool must_be_idle = checked != 0 || !state.options.cache_memory;
  std::optional<std::size_t> damage;
  if (!capturing && (must_be_idle || stream == StreamRef::Synchronous()) &&
      WaitForUsers(state, pool, &destination, must_be_idle) && checked != 0) {
    damage = state.observers.Check(pool, pointer, checked);
  }
  state.observers.Freeing(pointer);

  if (stream == StreamRef::Deferred() && !destination.after.empty()) {
    Timeline* whole = state.devices.Timelines(pool.device()).whole.get();
    destination.caller = {kDeviceKey, whole, nullptr, pool.device()};
  }
  destination.hit_name = state.OpenShortcut(pool, destination.caller);
  const Freed freed = pool.heap().Free(pointer, destination);
  if (freed == Freed::kNo) state.pools.ThrowBadPointer(pointer, "free");
  if (freed == Freed::kWaitIsDue && !capturing) pool.WaitForHeldBack();
  if (!state.options.cache_memory && !capturing) {
    try {
      pool.GiveBackUnused();
    } catch (const DriverError&) {
      // The next call releases it, or says why not.
    }
  }
  if (damage) ThrowOverrun(pointer, block, *damage);
}

[[gnu::noinline]] bool FreeSlowlyNoThrow(AllocatorState& state, void* pointer,
                                         StreamRef stream) noexcept {
  try {
    FreeSlowly(state, pointer, stream);
    return true;
  } catch (const std::exception& error) {
    Warn(error.what());
    return false;
  }
}

[[gnu::always_inline]] inline bool Hit(const AllocatorState& state,
                                       const void* pointer, StreamRef stream) {
  const auto [pool, name] = state.shortcuts.For<Shortcuts::Call::kFree>(stream);
  if (stream.any_stream()) return false;  // Such a block goes to no cache.
  return pool != nullptr && pool->heap().TryFree(name, pointer);
}

}  // namespace
}  // namespace detail

using detail::FreeSlowly;
using detail::FreeSlowlyNoThrow;
using detail::Hit;

void CuMemoryAllocator::Free(void* pointer) {
  if (!Hit(*state_, pointer, state_->Effective({})))
    FreeSlowly(*state_, pointer, {});
}

void CuMemoryAllocator::Free(void* pointer, StreamRef stream) {
  if (!Hit(*state_, pointer, stream)) FreeSlowly(*state_, pointer, stream);
}

bool CuMemoryAllocator::FreeNoThrow(void* pointer) noexcept {
  return Hit(*state_, pointer, state_->Effective({})) ||
         FreeSlowlyNoThrow(*state_, pointer, {});
}

bool CuMemoryAllocator::FreeNoThrow(void* pointer, StreamRef stream) noexcept {
  return Hit(*state_, pointer, stream) ||
         FreeSlowlyNoThrow(*state_, pointer, stream);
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
