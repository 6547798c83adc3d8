#include "driver/sim/capture.h"

#include <algorithm>

namespace cucache::detail::sim {

bool Capture::Restricts(const Thread& thread) const {
  if (thread.mode == CaptureMode::kRelaxed) return false;
  if (thread.id == thread_) return mode_ != CaptureMode::kRelaxed;
  return thread.mode == CaptureMode::kGlobal && mode_ == CaptureMode::kGlobal;
}

std::size_t Capture::AddStream(Stream* stream) {
  streams_.push_back(stream);
  lanes_.emplace_back();
  return lanes_.size() - 1;
}

void Capture::Add(std::size_t lane, Node node) {
  node.after = lanes_[lane];
  lanes_[lane] = {graph.Add(std::move(node))};
}

std::size_t Capture::Record(std::size_t lane) {
  marks_.push_back(lanes_[lane]);
  return marks_.size() - 1;
}

void Capture::Wait(std::size_t lane, std::size_t mark) {
  for (const NodeId tip : marks_[mark]) {
    if (std::ranges::count(lanes_[lane], tip) == 0) lanes_[lane].push_back(tip);
  }
}

Status Capture::Finish(Graph* finished) {
  if (invalidated_) return Status::kCaptureInvalidated;
  std::vector<bool> joined(graph.last_id + 1);
  for (std::vector<NodeId> todo = lanes_[0]; !todo.empty();) {
    const NodeId id = todo.back();
    todo.pop_back();
    const auto node = graph.nodes.find(id);
    if (joined[id] || node == graph.nodes.end()) continue;
    joined[id] = true;
    todo.insert(todo.end(), node->second.after.begin(),
                node->second.after.end());
  }
  for (const std::vector<NodeId>& lane : lanes_) {
    for (const NodeId tip : lane) {
      if (!joined[tip]) return kCaptureUnjoined;
    }
  }
  *finished = std::move(graph);
  return Status::kSuccess;
}

}  // namespace cucache::detail::sim
