// Graph capture: what a capture records, and CUDA's rules on what may be done
// meanwhile. The machine's lock is held throughout.
#pragma once

#include <vector>

#include "driver/sim/calls.h"
#include "driver/sim/graph.h"

namespace cucache::detail::sim {

struct Stream;

class Capture {
 public:
  Capture(std::uint64_t id, CaptureMode mode, std::uint64_t thread)
      : id_(id), mode_(mode), thread_(thread) {}

  std::uint64_t id() const { return id_; }
  const std::vector<Stream*>& streams() const { return streams_; }
  bool invalidated() const { return invalidated_; }
  // Returns `why`, for the call that is to blame.
  Status Invalidate(Status why) {
    invalidated_ = true;
    return why;
  }
  // Whether this capture forbids `thread` the calls that CUDA deems unsafe.
  bool Restricts(const Thread& thread) const;
  bool MayBeEndedBy(const Thread& thread) const {
    return mode_ == CaptureMode::kRelaxed || thread.id == thread_;
  }

  // Each stream that takes part is a lane, and the one that began it is lane 0.
  // Returns the stream's.
  std::size_t AddStream(Stream* stream);
  // The nodes that a lane's next one will follow.
  std::vector<NodeId>& tips(std::size_t lane) { return lanes_[lane]; }
  void Add(std::size_t lane, Node node);
  // Returns a mark to wait for.
  std::size_t Record(std::size_t lane);
  void Wait(std::size_t lane, std::size_t mark);
  // Fails if the capture was ruined, or a lane has not rejoined the first.
  Status Finish(Graph* finished);

  // What it has built so far, and the handle that this will have.
  Graph graph;
  Simulator::GraphHandle graph_handle = 0;

 private:
  std::uint64_t id_;
  CaptureMode mode_;
  std::uint64_t thread_;
  bool invalidated_ = false;
  std::vector<Stream*> streams_;
  std::vector<std::vector<NodeId>> lanes_;
  std::vector<std::vector<NodeId>> marks_;
};

}  // namespace cucache::detail::sim
