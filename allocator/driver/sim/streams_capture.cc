// How streams begin, join, ruin and end a capture, and replay a graph.
#include <algorithm>

#include "driver/sim/streams.h"

namespace cucache::detail::sim {
namespace {

bool Bars(const Capture& capture, const Stream& legacy) {
  return legacy.kind == StreamKind::kLegacy &&
         std::ranges::any_of(capture.streams(), [&](const Stream* stream) {
           return stream->device == legacy.device &&
                  stream->kind == StreamKind::kBlocking;
         });
}

void Enlist(Capture& capture, Stream& stream) {
  stream.capture = &capture;
  stream.lane = capture.AddStream(&stream);
}

}  // namespace

template <typename Predicate>
Status Streams::RuinIf(Status why, Predicate guilty) {
  Status status = Status::kSuccess;
  for (Capture& capture : captures_) {
    if (guilty(capture)) status = capture.Invalidate(why);
  }
  return status;
}

Status Streams::BeginCapture(Stream& stream, CaptureMode mode,
                             const Thread& thread) {
  if (stream.kind == StreamKind::kLegacy) return Status::kCaptureUnsupported;
  if (stream.capture != nullptr) return kIllegalState;
  Enlist(captures_.emplace_back(++captures_begun_, mode, thread.id), stream);
  return Status::kSuccess;
}

Status Streams::EndCapture(Stream& stream, const Thread& thread, Graph* graph) {
  Capture* capture = stream.capture;
  if (capture == nullptr) return kIllegalState;
  if (stream.lane != 0) return capture->Invalidate(kCaptureUnmatched);
  const Status status = capture->MayBeEndedBy(thread) ? capture->Finish(graph)
                                                      : kCaptureWrongThread;
  Close(*capture);
  return status;
}

Status Streams::Replay(Stream& stream, const Graph& graph) {
  if (const Status status = RefuseIfCapturing(stream); Failed(status)) {
    return status;
  }
  if (const Status status = Admit(stream); Failed(status)) return status;
  if (const Status status = graph.Prepare(); Failed(status)) return status;
  Act(stream, [&](Position& end) { Play(graph, stream.device, end); });
  return Status::kSuccess;
}

// A node goes on the timeline of one that it follows, unless others have taken
// them all. Place 0 is the start of the launch.
void Streams::Play(const Graph& graph, int device, Position& end) {
  const std::vector<NodeId> start = {0};
  std::vector<Position> places(graph.last_id + 1);
  std::vector<bool> ends_timeline(graph.last_id + 1);
  places[0] = end;
  ends_timeline[0] = true;
  for (const NodeId id : graph.InOrder()) {
    const Node& node = graph.nodes.at(id);
    const std::vector<NodeId>& after = node.after.empty() ? start : node.after;
    const auto open = std::ranges::find_if(
        after, [&](NodeId first) -> bool { return ends_timeline[first]; });
    Position& here = places[id];
    here = open != after.end() ? places[*open] : work_.NewTimeline();
    if (open != after.end()) ends_timeline[*open] = false;
    ends_timeline[id] = true;
    for (const NodeId first : after) work_.Join(here, places[first]);
    if (node.enabled) {
      if (node.on_launch) node.on_launch(here);
      if (node.child) {
        Play(*node.child, device, here);
      } else {
        Queue(here, device, node.work);
      }
    }
    if (here.last.timeline == end.last.timeline) end = here;
  }
  for (std::size_t id = 1; id < places.size(); ++id) {
    if (ends_timeline[id]) work_.Join(end, places[id]);
  }
  if (!graph.attachments.empty()) {
    Queue(end, device, {{}, [held = graph.attachments] {}});
  }
}

Status Streams::Insert(Stream& stream, Node node) {
  if (stream.capture == nullptr) return kIllegalState;
  if (const Status status = Admit(stream); Failed(status)) return status;
  stream.capture->Add(stream.lane, std::move(node));
  return Status::kSuccess;
}

bool Streams::Barred(const Stream& stream) const {
  return std::ranges::any_of(
      captures_, [&](const Capture& capture) { return Bars(capture, stream); });
}

Status Streams::RefuseIfCapturing(Stream& stream) {
  return RuinIf(Status::kCaptureUnsupported, [&](const Capture& capture) {
    return &capture == stream.capture;
  });
}

Status Streams::RefuseIfCapturing(int device) {
  return RuinIf(Status::kCaptureUnsupported, [&](const Capture& capture) {
    return std::ranges::count(capture.streams(), device, &Stream::device) > 0;
  });
}

Status Streams::RefuseIfUnsafe(const Thread& thread) {
  return RuinIf(Status::kCaptureUnsupported, [&](const Capture& capture) {
    return capture.Restricts(thread);
  });
}

Status Streams::Admit(Stream& stream) {
  if (stream.capture != nullptr && stream.capture->invalidated()) {
    return Status::kCaptureInvalidated;
  }
  return RuinIf(Status::kCaptureImplicit,
                [&](const Capture& capture) { return Bars(capture, stream); });
}

Status Streams::WaitInCapture(Stream& stream, const Event& event) {
  if (!event.recorded) return Status::kSuccess;
  if (event.capture == 0) return stream.capture->Invalidate(kCaptureIsolation);
  Capture* capture = FindCapture(event.capture);
  if (capture == nullptr) return Status::kInvalidValue;
  if (stream.kind == StreamKind::kLegacy) {
    return capture->Invalidate(Status::kCaptureImplicit);
  }
  if (stream.capture == nullptr) Enlist(*capture, stream);
  if (stream.capture != capture) {
    stream.capture->Invalidate(kCaptureMerge);
    return capture->Invalidate(kCaptureMerge);
  }
  capture->Wait(stream.lane, event.mark);
  return Status::kSuccess;
}

Capture* Streams::FindCapture(std::uint64_t id) {
  const auto found = std::ranges::find(captures_, id, &Capture::id);
  return found == captures_.end() ? nullptr : &*found;
}

Capture* Streams::CaptureInto(Simulator::GraphHandle graph) {
  const auto found =
      std::ranges::find(captures_, graph, &Capture::graph_handle);
  return found == captures_.end() ? nullptr : &*found;
}

void Streams::Close(Capture& capture) {
  for (Stream* stream : capture.streams()) stream->capture = nullptr;
  captures_.remove_if([&](const Capture& other) { return &other == &capture; });
}

}  // namespace cucache::detail::sim
