#include "api/destination.h"

#include "order/capture_gate.h"
#include "order/peers.h"

namespace cucache::detail {
namespace {

void DependOnAllDevices(AllocatorState& state, Dependencies* work) {
  for (const auto& device : state.devices.InUse()) Depend(work, *device);
}

// The stream that took the block, if another frees it.
void DependOnTaker(AllocatorState& state, const Pool& pool, StreamKey taker,
                   StreamRef freer, Dependencies* work) {
  if (RoleOf(taker) == Role::kStream) {
    if (const auto timeline = state.streams.Find(taker)) {
      Depend(work, *timeline);
    }
  } else if (RoleOf(taker) != Role::kRaw) {
    // A synchronous taker, as under wait_on_free, named no stream either.
    Depend(work, *state.devices.Timelines(pool.device()).defaults);
  } else if (freer.form() != StreamRef::Form::kStream &&
             freer.form() != StreamRef::Form::kRaw) {
    // A raw handle may be dead by now. A caller who names a stream has ordered
    // the two; one who does not may have forgotten.
    DependOnAllDevices(state, work);
  }
}

// A stream from RecordStream. Returns whether it is capturing.
bool DependOnReader(AllocatorState& state, const BlockUsers::Reader& reader,
                    Dependencies* work) {
  Timeline& timeline = *reader.timeline;
  if (reader.raw != nullptr) {
    // Another thread may be about to capture this stream.
    const CaptureGate::Pass pass;
    const Status status =
        CheckNotCapturing(*timeline.driver(), timeline.device(), reader.raw);
    if (!pass || status != Status::kSuccess) {
      Depend(work, *state.devices.Timelines(timeline.device()).whole);
      return status == Status::kCaptureUnsupported;
    }
    timeline.MarkRaw(reader.raw);
  }
  Depend(work, timeline);
  return false;
}

// The devices whose streams may be using a block of `pool`, if none is named.
std::vector<std::shared_ptr<Timeline>> DevicesOf(AllocatorState& state,
                                                 const Pool& pool) {
  if (pool.kind() != MemoryKind::kDevice) return state.devices.InUse();
  const int owner = pool.device();
  if (!Peers::Any(owner)) return {state.devices.Timelines(owner).whole};
  auto devices = state.devices.InUse();
  std::erase_if(devices, [&](const auto& each) {
    return each->device() != owner && !Peers::Uses(each->device(), owner);
  });
  return devices;
}

// Work on `device` needs no entry of its own once the whole device has one.
void DropWorkOn(int device, Dependencies* work) {
  std::erase_if(*work, [&](const Dependency& each) {
    return each.timeline->device() == device;
  });
}

}  // namespace

Destination FindDestination(AllocatorState& state, Pool& pool,
                            const LiveBlock& block, StreamRef stream,
                            StreamKey name) {
  Destination destination{.graphs = block.users.graphs};
  Caller& caller = destination.caller;
  Dependencies& others = destination.after;
  try {
    caller =
        state.streams.Resolve(stream, pool.device(), state.scopes.any(), name);
    // The thread's default stream may be another device's than the block's.
    if (IsDefault(caller.key) &&
        (IsDefaultHandle(stream) || pool.kind() != MemoryKind::kDevice)) {
      if (Timeline* other = state.devices.OtherDefaults(pool.device())) {
        Depend(&others, *other);
      }
    }
  } catch (const Error&) {
    caller = {.device = -1};
    DependOnAllDevices(state, &others);
  }

  if (block.taker != caller.key) {
    DependOnTaker(state, pool, block.taker, stream, &others);
  }
  for (const BlockUsers::Reader& reader : block.users.readers) {
    if (reader.timeline->key() != caller.key) {
      caller.capture.capturing |= DependOnReader(state, reader, &others);
    }
  }
  if (state.scopes.any() || caller.capture.capturing) {
    state.scopes.Keep(caller.capture.capturing, &destination.graphs);
  }

  if (block.users.capture != 0) {
    const bool same_branch = others.empty() && caller.branch() != 0 &&
                             block.users.capture == caller.capture.id;
    destination.reuse = same_branch ? Destination::Reuse::kThisBranch
                                    : Destination::Reuse::kLaterGraphs;
  }
  if (stream == StreamRef::Deferred()) {
    for (const auto& device : DevicesOf(state, pool)) {
      DropWorkOn(device->device(), &others);
      Depend(&others, *device);
    }
  }

  // Only the freer has used it, so it can stay with the freer.
  const bool own = others.empty() && destination.graphs.empty();
  const bool host = pool.kind() != MemoryKind::kDevice;
  const bool raw = caller.role() == Role::kRaw;
  if (raw && own && !host && !pool.WantsRawMarks()) {
    caller.timeline->LeaveUnmarked();
  } else if (raw) {
    caller.timeline->MarkRaw(caller.handle);
    if (own) pool.CountRawMark();
  }
  // Stream order is of no use to host memory. In a cache it would be stamped
  // late, and so would always look busy.
  const bool unaskable = IsDefault(caller.key) && CaptureGate::IsShut();
  if ((!own || (host && !unaskable)) && caller.timeline != nullptr) {
    Depend(&others, *caller.timeline);
  }
  // Host memory is reused only once it is seen to be idle, and beside a scope
  // the default streams cannot be asked later.
  if (own && host && unaskable) {
    if (const auto marked = state.streams.MarkThisThread(pool.device())) {
      Depend(&others, *marked);
    }
  }
  return destination;
}

bool WaitForUsers(AllocatorState& state, Pool& pool, Destination* destination,
                  bool everything) {
  Dependencies& after = destination->after;
  if (Timeline* timeline = destination->caller.timeline) {
    Depend(&after, *timeline);
  }
  const auto wait = [&](Timeline& timeline, std::uint64_t stamp) {
    pool.CountWait();
    return timeline.Wait(stamp) == Status::kSuccess;
  };
  bool waited = true;
  for (const auto& device : DevicesOf(state, pool)) {
    if (wait(*device, device->now())) {
      DropWorkOn(device->device(), &after);
    } else {
      Depend(&after, *device);
      waited = false;
    }
  }
  if (waited && everything) {
    std::erase_if(after, [&](const Dependency& work) {
      return wait(*work.timeline, work.stamp);
    });
  }
  destination->caller = {.device = -1};
  return after.empty() && destination->graphs.empty();
}

BlockUsers UsersOn(AllocatorState& state, const Pool& pool, StreamRef stream,
                   Caller* caller) {
  BlockUsers users;
  try {
    *caller = state.streams.Resolve(stream, pool.device(), state.scopes.any());
    if (IsDefault(caller->key)) {
      if (Timeline* other = state.devices.OtherDefaults(pool.device())) {
        users.readers.push_back({other->shared_from_this(), nullptr});
      }
    }
  } catch (const DriverError&) {
    *caller = {};
  }
  if (caller->timeline != nullptr) {
    users.readers.push_back(
        {caller->timeline->shared_from_this(),
         caller->role() == Role::kRaw ? caller->handle : nullptr});
  } else {  // The work may be anywhere.
    for (const auto& device : state.devices.InUse()) {
      users.readers.push_back({device, nullptr});
    }
  }
  state.scopes.Keep(caller->capture.capturing, &users.graphs);
  return users;
}

}  // namespace cucache::detail
