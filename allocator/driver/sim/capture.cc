#include "driver/sim/capture.h"

#include <algorithm>

namespace cucache::detail::sim {

using StepKind = Graph::Step::Kind;

bool Capture::Restricts(const Thread& thread) const {
  if (thread.mode == CaptureMode::kRelaxed) return false;
  if (thread.id == thread_) return mode_ != CaptureMode::kRelaxed;
  return thread.mode == CaptureMode::kGlobal && mode_ == CaptureMode::kGlobal;
}

std::size_t Capture::AddStream(Stream* stream) {
  streams_.push_back(stream);
  lanes_.emplace_back();
  for (Progress& progress : lanes_) progress.resize(lanes_.size());
  return lanes_.size() - 1;
}

void Capture::AddWork(std::size_t lane, Work work) {
  ++lanes_[lane][lane];
  steps_.push_back({StepKind::kWork, lane, 0, std::move(work)});
}

std::size_t Capture::Record(std::size_t lane) {
  steps_.push_back({StepKind::kRecord, lane, marks_.size(), {}});
  marks_.push_back(lanes_[lane]);
  return marks_.size() - 1;
}

void Capture::Wait(std::size_t lane, std::size_t mark) {
  steps_.push_back({StepKind::kWait, lane, mark, {}});
  for (std::size_t i = 0; i < marks_[mark].size(); ++i) {
    lanes_[lane][i] = std::max(lanes_[lane][i], marks_[mark][i]);
  }
}

Status Capture::Finish(Graph* graph) {
  if (invalidated_) return Status::kCaptureInvalidated;
  for (std::size_t i = 0; i < lanes_.size(); ++i) {
    if (lanes_[0][i] != lanes_[i][i]) return kCaptureUnjoined;
  }
  *graph = {std::move(steps_), lanes_.size(), marks_.size(),
            std::move(attachments)};
  return Status::kSuccess;
}

}  // namespace cucache::detail::sim
