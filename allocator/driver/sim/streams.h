// Streams and events: CUDA's ordering rules, over the work queue. The machine's
// lock is held throughout.
#pragma once

#include <list>
#include <map>
#include <optional>
#include <vector>

#include "driver/sim/calls.h"
#include "driver/sim/capture.h"
#include "driver/sim/handle_pool.h"
#include "driver/sim/race_detector.h"
#include "driver/sim/work.h"

namespace cucache::detail::sim {

enum class StreamKind { kNonBlocking, kBlocking, kLegacy };

struct Stream {
  bool live = false;
  int device = 0;
  StreamKind kind = StreamKind::kNonBlocking;
  Position end;
  std::uint64_t legacy_seen = 0;  // Legacy actions that it already follows.
  Capture* capture = nullptr;
  std::size_t lane = 0;

  std::uint64_t id() const { return end.last.timeline; }
};

struct Event {
  bool live = false;
  int device = 0;
  unsigned flags = 0;  // As given to the stand-in's cudaEventCreateWithFlags.
  bool recorded = false;
  Position position;
  std::uint64_t capture = 0;  // The id of the one it was last recorded in.
  std::size_t mark = 0;
};

class Streams {
 public:
  Streams(int devices, WorkQueue& work, RaceDetector& races, ViolationLog& log);

  Stream& CreateStream(int device, StreamKind kind);
  void DestroyStream(Stream& stream);
  Event& CreateEvent(int device);
  void DestroyEvent(Event& event) { events_.Destroy(event); }
  // Null, and a violation, for a dead handle. `device` and `thread` say which
  // default stream is meant.
  Stream* Find(StreamHandle handle, int device, const Thread& thread);
  Event* Find(EventHandle handle);

  Status Submit(Stream& stream, Work work);
  Status Record(Event& event, Stream& stream);
  Status Wait(Stream& stream, const Event& event);
  // Each waits if `wait` is set, and otherwise may give kNotReady.
  Status Await(Stream& stream, bool wait);
  Status Await(const Event& event, bool wait);
  Status SynchronizeDevice(int device);
  void ResetDevice(int device);

  // The rest is in streams_capture.cc.
  Status BeginCapture(Stream& stream, CaptureMode mode, const Thread& thread);
  Status EndCapture(Stream& stream, const Thread& thread, Graph* graph);
  // Adds a node to the capture that `stream` is in.
  Status Insert(Stream& stream, Node node);
  Status Replay(Stream& stream, const Graph& graph);
  // The capture that is building `graph`, or null.
  Capture* CaptureInto(Simulator::GraphHandle graph);
  // Whether `stream` is a legacy stream that a capture has put out of bounds.
  bool Barred(const Stream& stream) const;
  // Each fails, and ruins the captures to blame, if there are any.
  Status RefuseIfCapturing(Stream& stream);
  Status RefuseIfCapturing(int device);
  Status RefuseIfUnsafe(const Thread& thread);

  // Needs no lock: its id and device change only when the device is reset.
  const Stream& legacy(int device) const { return devices_[device].legacy; }
  std::size_t live_streams() const { return streams_.live(); }
  std::size_t live_events() const { return events_.live(); }

 private:
  struct Device {
    Stream legacy;
    std::uint64_t legacy_actions = 0;
    std::optional<Position>
        fence;  // Just after the last of those, once needed.
    // Where each blocking stream that has acted since then stands.
    // The stream, or its thread, may be gone.
    std::map<std::uint64_t, Position> blocking;
    std::size_t sweep_at = 0;
    std::map<std::uint64_t, Stream> per_thread;
    Position awaited;  // Other devices' work that its streams wait for.
  };

  Stream NewStream(int device, StreamKind kind);
  // Runs `action` on the stream's end, ordered as the legacy stream demands.
  template <typename Action>
  void Act(Stream& stream, Action action);
  void FollowLegacy(Stream& stream);
  void Publish(const Stream& stream);
  void Queue(Position& end, int device, Work work);
  Status Await(const Position& position, bool wait);

  // Fails for a barred stream, or one whose capture is ruined.
  Status Admit(Stream& stream);
  Status WaitInCapture(Stream& stream, const Event& event);
  // Queues a graph at `end`, which moves on.
  void Play(const Graph& graph, int device, Position& end);
  Capture* FindCapture(std::uint64_t id);
  void Close(Capture& capture);
  template <typename Predicate>
  Status RuinIf(Status why, Predicate guilty);

  WorkQueue& work_;
  RaceDetector& races_;
  ViolationLog& log_;
  std::vector<Device> devices_;
  HandlePool<Stream> streams_;
  HandlePool<Event> events_;
  std::list<Capture> captures_;
  std::uint64_t captures_begun_ = 0;
};

template <typename Action>
void Streams::Act(Stream& stream, Action action) {
  FollowLegacy(stream);
  action(stream.end);
  Publish(stream);
}

}  // namespace cucache::detail::sim
