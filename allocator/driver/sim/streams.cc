#include "driver/sim/streams.h"

namespace cucache::detail::sim {

Streams::Streams(int devices, WorkQueue& work, RaceDetector& races,
                 ViolationLog& log)
    : work_(work), races_(races), log_(log), devices_(devices) {
  for (int i = 0; i < devices; ++i) {
    devices_[i].legacy = NewStream(i, StreamKind::kLegacy);
  }
}

Stream Streams::NewStream(int device, StreamKind kind) {
  return {
      .live = true, .device = device, .kind = kind, .end = work_.NewTimeline()};
}

Stream& Streams::CreateStream(int device, StreamKind kind) {
  return streams_.Create() = NewStream(device, kind);
}

void Streams::DestroyStream(Stream& stream) {
  if (stream.capture != nullptr) Close(*stream.capture);
  streams_.Destroy(stream);
}

Event& Streams::CreateEvent(int device) {
  Event& event = events_.Create();
  event.device = device;
  return event;
}

Stream* Streams::Find(StreamHandle handle, int device, const Thread& thread) {
  if (handle == PerThreadStream()) {
    Stream& own = devices_[device].per_thread[thread.id];
    if (!own.live) own = NewStream(device, StreamKind::kBlocking);
    return &own;
  }
  if (IsDefaultStream(handle)) return &devices_[device].legacy;
  Stream* stream = streams_.Find(handle);
  if (stream == nullptr) {
    log_.Add(Violation::Kind::kDeadHandle,
             "stream " + Hex(handle) + " does not exist");
  }
  return stream;
}

Event* Streams::Find(EventHandle handle) {
  Event* event = events_.Find(handle);
  if (event == nullptr) {
    log_.Add(Violation::Kind::kDeadHandle,
             "event " + Hex(handle) + " does not exist");
  }
  return event;
}

Status Streams::Submit(Stream& stream, Work work) {
  if (const Status status = Admit(stream); Failed(status)) return status;
  if (stream.capture != nullptr) {
    stream.capture->Add(stream.lane, {.work = std::move(work)});
  } else {
    Act(stream,
        [&](Position& end) { Queue(end, stream.device, std::move(work)); });
  }
  return Status::kSuccess;
}

Status Streams::Record(Event& event, Stream& stream) {
  if (event.device != stream.device) return Status::kInvalidHandle;
  if (const Status status = Admit(stream); Failed(status)) return status;
  event.recorded = true;
  if (stream.capture != nullptr) {
    event.capture = stream.capture->id();
    event.mark = stream.capture->Record(stream.lane);
  } else {
    event.capture = 0;
    Act(stream, [&](const Position& end) { event.position = end; });
  }
  return Status::kSuccess;
}

Status Streams::Wait(Stream& stream, const Event& event) {
  if (const Status status = Admit(stream); Failed(status)) return status;
  if (stream.capture != nullptr || event.capture != 0) {
    return WaitInCapture(stream, event);
  }
  Act(stream, [&](Position& end) { work_.Join(end, event.position); });
  if (event.device != stream.device) {
    work_.Join(devices_[stream.device].awaited, event.position);
  }
  return Status::kSuccess;
}

Status Streams::Await(Stream& stream, bool wait) {
  if (const Status status = RefuseIfCapturing(stream); Failed(status)) {
    return status;
  }
  if (const Status status = Admit(stream); Failed(status)) return status;
  // Waiting for the legacy stream covers the blocking streams, but waiting for
  // one of those covers only legacy work that it has queued something behind.
  if (stream.kind == StreamKind::kLegacy) {
    auto& blocking = devices_[stream.device].blocking;
    for (const auto& [id, position] : blocking) {
      if (Failed(Await(position, wait))) return Status::kNotReady;
    }
    blocking.clear();
  }
  return Await(stream.end, wait);
}

Status Streams::Await(const Event& event, bool wait) {
  if (event.capture == 0) return Await(event.position, wait);
  Capture* capture = FindCapture(event.capture);
  if (capture != nullptr) capture->Invalidate(Status::kCapturedEvent);
  return Status::kCapturedEvent;
}

Status Streams::Await(const Position& position, bool wait) {
  if (wait) work_.Finish(position);
  return wait || work_.Finished(position) ? Status::kSuccess
                                          : Status::kNotReady;
}

Status Streams::SynchronizeDevice(int device) {
  if (const Status status = RefuseIfCapturing(device); Failed(status)) {
    return status;
  }
  work_.FinishDevice(device);
  work_.Finish(devices_[device].awaited);
  return Status::kSuccess;
}

void Streams::ResetDevice(int device) {
  work_.FinishDevice(device);
  for (auto it = captures_.begin(); it != captures_.end();) {
    Capture& capture = *it++;
    for (const Stream* stream : capture.streams()) {
      if (stream->device != device) continue;
      Close(capture);
      break;
    }
  }
  const auto on_device = [&](const auto& it) { return it.device == device; };
  streams_.DestroyIf(on_device);
  events_.DestroyIf(on_device);
  devices_[device] = {};
  devices_[device].legacy = NewStream(device, StreamKind::kLegacy);
}

void Streams::FollowLegacy(Stream& stream) {
  Device& device = devices_[stream.device];
  if (stream.kind == StreamKind::kLegacy) {
    work_.JoinAll(stream.end, device.blocking);
    device.fence.reset();
    device.blocking.clear();
    ++device.legacy_actions;
  } else if (stream.kind == StreamKind::kBlocking &&
             stream.legacy_seen != device.legacy_actions) {
    // The legacy stream has waited for all that this one follows, so every
    // blocking stream can share one list of predecessors.
    if (!device.fence) work_.Join(device.fence.emplace(), device.legacy.end);
    stream.end.after = device.fence->after;
    stream.legacy_seen = device.legacy_actions;
  }
}

void Streams::Publish(const Stream& stream) {
  if (stream.kind != StreamKind::kBlocking) return;
  Device& device = devices_[stream.device];
  device.blocking[stream.id()] = stream.end;
  if (device.blocking.size() > device.sweep_at) {
    std::erase_if(device.blocking, [&](const auto& entry) {
      return work_.Finished(entry.second);
    });
    device.sweep_at = 2 * device.blocking.size() + 64;
  }
}

void Streams::Queue(Position& end, int device, Work work) {
  work_.Push(end, device, std::move(work.body));
  races_.Add(work.uses, end);
}

}  // namespace cucache::detail::sim
