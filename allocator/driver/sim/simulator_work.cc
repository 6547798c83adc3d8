// Simulator's calls that queue work and order it.
#include <algorithm>
#include <cstring>

#include "cucache/simulator.h"
#include "driver/sim/machine.h"

namespace cucache {
namespace {

using detail::Failed;
using detail::sim::Agent;
using detail::sim::Call;
using detail::sim::Event;
using detail::sim::Machine;
using detail::sim::StreamKind;
using detail::sim::Use;
using SimStream = detail::sim::Stream;

bool ReachesAll(Machine& m, Agent agent, int device,
                const std::vector<Use>& uses) {
  return std::ranges::all_of(uses, [&](const Use& use) {
    return use.bytes == 0 || m.memory.Reaches(agent, device, use);
  });
}

// Queues work when checked, and otherwise does it at once.
template <typename Body, typename Submit>
Status QueueOrRun(Machine& m, Call call, int device, StreamHandle stream,
                  const Body& body, Submit submit) {
  if (m.options.checked) return m.Run(call, device, stream, submit);
  const Status status = m.Enter(call, device);
  if (!Failed(status)) body();
  return status;
}

// One side of a 2D copy.
struct PitchedRows {
  const void* start;
  std::size_t pitch;
  std::size_t bytes;
  std::size_t count;
  bool write;

  const char* row(std::size_t i) const {
    return static_cast<const char*>(start) + i * pitch;
  }
  Use extent() const { return {start, (count - 1) * pitch + bytes, write}; }
  // The padding is not touched: it may be another view's columns.
  void AppendUses(std::vector<Use>& uses) const {
    if (pitch == bytes) return uses.push_back(extent());
    for (std::size_t i = 0; i < count; ++i) {
      uses.push_back({row(i), bytes, write});
    }
  }
};

bool Overlap(const PitchedRows& a, const PitchedRows& b) {
  const std::less<const char*> below;
  for (std::size_t i = 0, j = 0; i < a.count && j < b.count;) {
    if (!below(b.row(j), a.row(i) + a.bytes)) {
      ++i;
    } else if (!below(a.row(i), b.row(j) + b.bytes)) {
      ++j;
    } else {
      return true;
    }
  }
  return false;
}

Status CopyRows(Machine& m, int device, const PitchedRows& to,
                const PitchedRows& from, StreamHandle handle,
                Agent agent = Agent::kCopy) {
  const auto body = [to, from] {
    for (std::size_t i = 0; i < to.count && to.bytes > 0; ++i) {
      std::memmove(const_cast<char*>(to.row(i)), from.row(i), to.bytes);
    }
  };
  return QueueOrRun(m, Call::kCopy, device, handle, body, [&](SimStream& s) {
    if (to.bytes == 0 || to.count == 0) return Status::kSuccess;
    if (!ReachesAll(m, agent, s.device, {from.extent(), to.extent()})) {
      return Status::kInvalidValue;
    }
    if (Overlap(to, from)) {
      m.log.Add(detail::sim::Violation::Kind::kRace,
                "a copy's " + detail::sim::Describe(to.extent()) +
                    " overlaps its source");
    }
    std::vector<Use> uses;
    from.AppendUses(uses);
    to.AppendUses(uses);
    return m.streams.Submit(s, {std::move(uses), body});
  });
}

Status NewStream(Machine& m, int device, StreamKind kind,
                 StreamHandle* stream) {
  return m.Run(Call::kCreateStream, device, [&] {
    *stream =
        reinterpret_cast<StreamHandle>(&m.streams.CreateStream(device, kind));
    return Status::kSuccess;
  });
}

// A call that reads a stream's record and needs no context. Unchecked, it
// trusts the handle and takes no lock.
template <typename Body>
Status Inspect(Machine& m, Call call, StreamHandle handle, Body body) {
  if (const Status status = m.calls.Enter(call); Failed(status)) return status;
  const detail::sim::Thread& thread = m.calls.thread();
  if (!m.options.checked && handle != PerThreadStream()) {
    body(IsDefaultStream(handle) ? m.streams.legacy(thread.device)
                                 : *reinterpret_cast<const SimStream*>(handle));
    return Status::kSuccess;
  }
  const std::lock_guard lock(m.mutex);
  SimStream* stream = m.streams.Find(handle, thread.device, thread);
  if (stream == nullptr) return Status::kInvalidHandle;
  if (call != Call::kQueryCapture) {
    const Status status = m.streams.RefuseIfCapturing(*stream);
    if (Failed(status)) return status;
  }
  body(*stream);
  return Status::kSuccess;
}

}  // namespace

Status Simulator::Launch(int device, StreamHandle stream, std::vector<Use> uses,
                         std::function<void()> body) {
  Machine& m = *machine_;
  const auto run = [&] {
    if (body) body();
  };
  return QueueOrRun(m, Call::kLaunch, device, stream, run, [&](SimStream& s) {
    if (s.device != device) return Status::kInvalidHandle;
    if (!ReachesAll(m, Agent::kKernel, device, uses)) {
      return Status::kIllegalAddress;
    }
    return m.streams.Submit(s, {std::move(uses), std::move(body)});
  });
}

void Simulator::HostAccess(Use use) {
  Machine& m = *machine_;
  if (!m.options.checked || use.bytes == 0) return;
  const std::lock_guard lock(m.mutex);
  if (!m.memory.Reaches(Agent::kHost, 0, use)) return;
  const detail::sim::Allocation* allocation = m.memory.Around(use.pointer);
  if (allocation != nullptr && allocation->kind == MemoryKind::kManaged &&
      !m.options.concurrent_managed_access && m.work.size() > 0) {
    m.log.Add(Violation::Kind::kNoAccess,
              "the host's " + detail::sim::Describe(use) +
                  " is of managed memory, while a device is busy");
    return;
  }
  m.races.CheckHost(use);
}

Status Simulator::Copy(int device, void* to, const void* from,
                       std::size_t bytes, StreamHandle stream) {
  return CopyRows(*machine_, device, {to, bytes, bytes, 1, true},
                  {from, bytes, bytes, 1, false}, stream);
}

Status Simulator::Copy2D(int device, void* to, std::size_t to_pitch,
                         const void* from, std::size_t from_pitch,
                         std::size_t row_bytes, std::size_t rows,
                         StreamHandle stream) {
  if (row_bytes > std::min(to_pitch, from_pitch) ||
      std::max(to_pitch, from_pitch) > detail::sim::kMaxPitch) {
    const Status status = machine_->Enter(Call::kCopy, device);
    return Failed(status) ? status : Status::kInvalidPitch;
  }
  return CopyRows(*machine_, device, {to, to_pitch, row_bytes, rows, true},
                  {from, from_pitch, row_bytes, rows, false}, stream);
}

Status Simulator::CopyPeer(int device, void* to, int, const void* from, int,
                           std::size_t bytes, StreamHandle stream) {
  return CopyRows(*machine_, device, {to, bytes, bytes, 1, true},
                  {from, bytes, bytes, 1, false}, stream, Agent::kPeerCopy);
}

Status Simulator::Fill(int device, void* to, unsigned char value,
                       std::size_t bytes, StreamHandle stream) {
  Machine& m = *machine_;
  const auto body = [=] {
    if (bytes > 0) std::memset(to, value, bytes);
  };
  return QueueOrRun(m, Call::kFill, device, stream, body, [&](SimStream& s) {
    if (s.device != device) return Status::kInvalidHandle;
    const std::vector<Use> uses = {Writes(to, bytes)};
    if (!ReachesAll(m, Agent::kKernel, device, uses)) {
      return Status::kInvalidValue;
    }
    return m.streams.Submit(s, {uses, body});
  });
}

Status Simulator::CreateStream(int device, StreamHandle* stream) {
  return NewStream(*machine_, device, StreamKind::kNonBlocking, stream);
}

Status Simulator::CreateBlockingStream(int device, StreamHandle* stream) {
  return NewStream(*machine_, device, StreamKind::kBlocking, stream);
}

Status Simulator::DestroyStream(int device, StreamHandle stream) {
  return machine_->Run(Call::kDestroyStream, device, stream, [&](SimStream& s) {
    if (IsDefaultStream(stream)) return Status::kInvalidHandle;
    machine_->streams.DestroyStream(s);
    return Status::kSuccess;
  });
}

Status Simulator::StreamId(StreamHandle stream, std::uint64_t* id) {
  return Inspect(*machine_, Call::kStreamId, stream,
                 [&](const SimStream& s) { *id = s.id(); });
}

Status Simulator::StreamDevice(StreamHandle stream, int* device) {
  return Inspect(*machine_, Call::kStreamDevice, stream,
                 [&](const SimStream& s) { *device = s.device; });
}

Status Simulator::QueryCapture(int device, StreamHandle stream,
                               CaptureInfo* info) {
  Machine& m = *machine_;
  if (!m.options.checked) {
    *info = {};
    return m.calls.Enter(Call::kQueryCapture);
  }
  const auto read = [&](const SimStream& s) {
    *info = s.capture != nullptr ? CaptureInfo{true, s.capture->id()}
                                 : CaptureInfo{m.streams.Barred(s), 0};
    return Status::kSuccess;
  };
  return IsDefaultStream(stream)
             ? m.Run(Call::kQueryCapture, device, stream, read)
             : Inspect(m, Call::kQueryCapture, stream, read);
}

Status Simulator::QueryStream(int device, StreamHandle stream) {
  return machine_->Order(Call::kQueryStream, device, stream, [&](SimStream& s) {
    return machine_->ledger.NoteQuery(machine_->streams.Await(s, false));
  });
}

Status Simulator::SynchronizeStream(int device, StreamHandle stream) {
  return machine_->Order(
      Call::kSynchronizeStream, device, stream,
      [&](SimStream& s) { return machine_->streams.Await(s, true); });
}

Status Simulator::CreateEvent(int device, EventHandle* event) {
  return machine_->Run(Call::kCreateEvent, device, [&] {
    *event =
        reinterpret_cast<EventHandle>(&machine_->streams.CreateEvent(device));
    return Status::kSuccess;
  });
}

Status Simulator::DestroyEvent(int device, EventHandle event) {
  return machine_->Run(Call::kDestroyEvent, device, event, [&](Event& e) {
    machine_->streams.DestroyEvent(e);
    return Status::kSuccess;
  });
}

Status Simulator::RecordEvent(int device, EventHandle event,
                              StreamHandle stream) {
  return machine_->Order(Call::kRecordEvent, device, stream, [&](SimStream& s) {
    Event* e = machine_->streams.Find(event);
    return e ? machine_->streams.Record(*e, s) : Status::kInvalidHandle;
  });
}

Status Simulator::QueryEvent(int device, EventHandle event) {
  return machine_->Order(Call::kQueryEvent, device, event, [&](Event& e) {
    return machine_->ledger.NoteQuery(machine_->streams.Await(e, false));
  });
}

Status Simulator::SynchronizeEvent(int device, EventHandle event) {
  return machine_->Order(Call::kSynchronizeEvent, device, event, [&](Event& e) {
    return machine_->streams.Await(e, true);
  });
}

Status Simulator::WaitEvent(int device, StreamHandle stream,
                            EventHandle event) {
  return machine_->Order(Call::kWaitEvent, device, stream, [&](SimStream& s) {
    const Event* e = machine_->streams.Find(event);
    return e ? machine_->streams.Wait(s, *e) : Status::kInvalidHandle;
  });
}

Status Simulator::BeginCapture(int device, StreamHandle stream,
                               CaptureMode mode) {
  Machine& m = *machine_;
  return m.Run(Call::kBeginCapture, device, stream, [&](SimStream& s) {
    if (!m.options.checked) return Status::kNotSupported;
    const Status status = m.streams.BeginCapture(s, mode, m.calls.thread());
    if (!Failed(status)) s.capture->graph_handle = ++m.graphs_made;
    return status;
  });
}

Status Simulator::EndCapture(int device, StreamHandle stream,
                             GraphHandle* graph) {
  Machine& m = *machine_;
  return m.Run(Call::kEndCapture, device, stream, [&](SimStream& s) {
    detail::sim::Graph captured;
    const GraphHandle handle = s.capture ? s.capture->graph_handle : 0;
    const Status status = m.streams.EndCapture(s, m.calls.thread(), &captured);
    *graph = Failed(status) ? 0 : handle;
    if (!Failed(status)) m.graphs.emplace(*graph, std::move(captured));
    return status;
  });
}

Status Simulator::AttachToCapture(int device, StreamHandle stream,
                                  std::shared_ptr<void> token) {
  Machine& m = *machine_;
  return m.Run(Call::kAttachToCapture, device, stream, [&](SimStream& s) {
    if (s.capture == nullptr || s.capture->invalidated()) {
      return Status::kCaptureInvalidated;
    }
    s.capture->graph.attachments.push_back(std::move(token));
    return Status::kSuccess;
  });
}

Status Simulator::RefuseInOwnCapture(int device) {
  Machine& m = *machine_;
  return m.Run(Call::kOther, device, [&] {
    const detail::sim::Thread& thread = m.calls.thread();
    if (thread.mode == CaptureMode::kRelaxed) return Status::kSuccess;
    return m.streams.RefuseIfUnsafe(
        {.id = thread.id, .mode = CaptureMode::kThreadLocal});
  });
}

Status Simulator::LaunchGraph(int device, StreamHandle stream,
                              GraphHandle graph) {
  Machine& m = *machine_;
  return m.Run(Call::kLaunchGraph, device, stream, [&](SimStream& s) {
    const auto found = m.graphs.find(graph);
    if (found == m.graphs.end()) return Status::kInvalidValue;
    // A graph holds addresses, whose memory may have gone since the capture.
    const bool reached = found->second.All([&](const detail::sim::Node& node) {
      return ReachesAll(m, Agent::kCopy, s.device, node.work.uses);
    });
    return reached ? m.streams.Replay(s, found->second)
                   : Status::kIllegalAddress;
  });
}

Status Simulator::DestroyGraph(GraphHandle graph) {
  machine_->calls.Enter(Call::kOther);
  const std::lock_guard lock(machine_->mutex);
  return machine_->graphs.erase(graph) > 0 ? Status::kSuccess
                                           : Status::kInvalidValue;
}

}  // namespace cucache
