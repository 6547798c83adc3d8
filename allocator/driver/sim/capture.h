// Graph capture: what a capture records, and CUDA's rules on what may be done
// meanwhile. The machine's lock is held throughout.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "driver/sim/calls.h"
#include "driver/sim/common.h"

namespace cucache::detail::sim {

struct Stream;

// A kernel, copy or fill.
struct Work {
  std::vector<Use> uses;
  std::function<void()> body;
};

// References to user objects. Copies of a graph, and its launches until they
// finish, have references of their own.
using Attachments = std::vector<std::shared_ptr<void>>;

// A capture as a script. Each stream that took part is a lane, and the one that
// began it is lane 0.
struct Graph {
  struct Step {
    enum class Kind { kWork, kRecord, kWait };
    Kind kind;
    std::size_t lane;
    std::size_t mark;  // Which of the graph's events is recorded or waited for.
    Work work;
  };
  std::vector<Step> steps;
  std::size_t lanes = 0;
  std::size_t marks = 0;
  Attachments attachments{};
};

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

  // Returns the stream's lane.
  std::size_t AddStream(Stream* stream);
  void AddWork(std::size_t lane, Work work);
  // Returns a mark to wait for.
  std::size_t Record(std::size_t lane);
  void Wait(std::size_t lane, std::size_t mark);
  // Fails if the capture was ruined, or a lane has not rejoined the first.
  Status Finish(Graph* graph);

  // Those of the graph that it will become.
  Simulator::GraphHandle graph_handle = 0;
  Attachments attachments;

 private:
  // For each lane, how much of its work comes first.
  using Progress = std::vector<std::size_t>;

  std::uint64_t id_;
  CaptureMode mode_;
  std::uint64_t thread_;
  bool invalidated_ = false;
  std::vector<Stream*> streams_;
  std::vector<Progress> lanes_;
  std::vector<Progress> marks_;
  std::vector<Graph::Step> steps_;
};

}  // namespace cucache::detail::sim
