#include "api/destination.h"

#include "base/messages.h"
#include "base/retry.h"
#include "order/capture_gate.h"

namespace cucache::detail {
namespace {

void DependOnAllDevices(AllocatorState& state, Prerequisites* work) {
  for (const auto& device : state.devices.InUse()) Depend(work, *device);
}

// The stream that took the block, if another frees it.
void DependOnTaker(AllocatorState& state, const Pool& pool, StreamKey taker,
                   StreamRef freer, Prerequisites* work) {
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

// Adds the graphs that keep a block which the caller frees or records.
void KeepFor(AllocatorState& state, const Caller& caller, const Pool& pool,
             Graphs* graphs) {
  if (state.captures.Keep(caller, pool.device(), graphs)) return;
  Warn(
      "CUDA refused to tell when a graph is destroyed, so a block that was "
      "used "
      "in its capture will not be reused");
}

// A stream from RecordStream. Returns whether it is capturing.
bool DependOnReader(AllocatorState& state, const Pool& pool,
                    const BlockUsers::Reader& reader,
                    Destination* destination) {
  Prerequisites* work = &destination->after;
  Timeline& timeline = *reader.timeline;
  if (reader.raw != nullptr) {
    // Another thread may be about to capture this stream.
    const CaptureGate::Pass pass(timeline.device());
    Caller user{.handle = reader.raw, .device = timeline.device()};
    const Status status = timeline.driver()->QueryCapture(
        user.device, user.handle, &user.capture);
    if (!pass || status != Status::kSuccess || user.capture.capturing) {
      Depend(work, *state.devices.Timelines(user.device).whole);
      KeepFor(state, user, pool, &destination->graphs);
      return user.capture.capturing;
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
  return {state.devices.Timelines(pool.device()).whole};
}

// Work on `device` needs no entry of its own once the whole device has one.
void DropWorkOn(int device, Prerequisites* work) {
  std::erase_if(*work, [&](const Prerequisite& each) {
    return each.timeline->device() == device;
  });
}

}  // namespace

Destination FindDestination(AllocatorState& state, Pool& pool,
                            const LiveBlock& block, StreamRef stream,
                            StreamKey name) {
  Destination destination{.graphs = block.users.graphs};
  Caller& caller = destination.caller;
  Prerequisites& others = destination.after;
  try {
    caller = state.streams.Resolve(stream, pool.device(),
                                   state.captures.expected(), name);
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
  KeepFor(state, caller, pool, &destination.graphs);
  for (const BlockUsers::Reader& reader : block.users.readers) {
    if (reader.timeline.get() != caller.timeline || IsDefault(caller.key)) {
      caller.capture.capturing |=
          DependOnReader(state, pool, reader, &destination);
    }
  }

  const bool same_capture =
      caller.branch() != 0 && block.users.capture == caller.capture.id;
  // A capture leaves a raw stream unnamed and a waiting free unable to wait.
  // The graph's end says nothing of the work that came before the capture.
  if (caller.capture.capturing && caller.timeline == nullptr && !same_capture) {
    DependOnAllDevices(state, &others);
  }
  if (block.users.capture != 0) {
    destination.reuse = same_capture && others.empty()
                            ? Destination::Reuse::kThisBranch
                            : Destination::Reuse::kLaterGraphs;
  }
  if (stream == StreamRef::Deferred()) {
    for (const auto& device : DevicesOf(state, pool)) {
      DropWorkOn(device->device(), &others);
      Depend(&others, *device);
    }
  }

  // Only the freer has used it, so it can stay with the freer. But a kept
  // block's lane follows its own device, and so not a stream of another.
  const bool own =
      others.empty() && destination.graphs.empty() &&
      (!state.options.keep_to_stream || caller.device == pool.device());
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
  const bool unaskable =
      IsDefault(caller.key) && CaptureGate::IsShut(pool.device());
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

Status WaitForUsers(AllocatorState& state, Pool& pool, Destination* destination,
                    bool everything) {
  Prerequisites& after = destination->after;
  if (Timeline* timeline = destination->caller.timeline) {
    Depend(&after, *timeline);
  }
  const auto wait = [&](Timeline& timeline, std::uint64_t stamp) {
    pool.CountWait();
    return TryTwice([&] { return timeline.Wait(stamp); });
  };
  Status first = Status::kSuccess;
  for (const auto& device : DevicesOf(state, pool)) {
    const Status status = wait(*device, device->now());
    if (status == Status::kSuccess) {
      DropWorkOn(device->device(), &after);
      continue;
    }
    Depend(&after, *device);
    if (first == Status::kSuccess || first == Status::kCaptureUnsupported) {
      first = status;
    }
  }
  if (first == Status::kSuccess && everything) {
    std::erase_if(after, [&](const Prerequisite& work) {
      return wait(*work.timeline, work.stamp) == Status::kSuccess;
    });
  }
  // Beside another thread's capture, this is as much as can be waited for.
  if (first == Status::kCaptureUnsupported && destination->graphs.empty()) {
    if (const auto own = state.streams.MarkThisThread(pool.device())) {
      if (own->Marked(own->now())) wait(*own, own->now());
    }
  }
  destination->caller = {.device = -1};
  return first;
}

BlockUsers UsersOn(AllocatorState& state, const Pool& pool, StreamRef stream,
                   Caller* caller) {
  BlockUsers users;
  try {
    *caller = state.streams.Resolve(stream, pool.device(), true);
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
  KeepFor(state, *caller, pool, &users.graphs);
  return users;
}

}  // namespace cucache::detail
