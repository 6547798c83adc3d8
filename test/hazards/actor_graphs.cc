#include "test/hazards/actor_graphs.h"

namespace hazards {

using cucache::Simulator;

ActorGraphs::Graph ActorGraphs::Capture(const Party& user,
                                        cucache::GraphScope& scope,
                                        Simulator::Use* result) {
  Must("begin a capture",
       [&] { return sim_.BeginCapture(user.device, user.handle); });
  // Two are live at a time, so that blocks split and merge.
  Simulator::Use last;
  for (int i = 0; i < 4; ++i) {
    actor_.Guarded([&] {
      const std::size_t bytes = actor_.AnySize();
      const Simulator::Use next =
          Simulator::Writes(allocator_.Malloc(bytes, user.ref), bytes);
      actor_.Launch(user, next);
      MustFree(allocator_, const_cast<void*>(last.pointer), user.ref);
      last = next;
    });
  }
  if (result != nullptr) {
    *result = Simulator::Reads(last.pointer, last.bytes);
  } else {
    MustFree(allocator_, const_cast<void*>(last.pointer), user.ref);
  }
  Graph graph = 0;
  Must("end a capture",
       [&] { return sim_.EndCapture(user.device, user.handle, &graph); });
  scope.Close();
  return graph;
}

void ActorGraphs::Launch(const Party& launcher, Graph graph) {
  Must("launch a graph", [&] {
    return sim_.LaunchGraph(launcher.device, launcher.handle, graph);
  });
}

void ActorGraphs::LaunchInTurn(const Party& launcher, Graph graph) {
  if (last_launch_) actor_.Follow(launcher, last_launch_);
  Launch(launcher, graph);
  last_launch_ = actor_.Record(launcher);
}

void ActorGraphs::RunOnce(const std::function<void()>& meanwhile) {
  const Party user = actor_.OwnStream();
  const Party launcher = actor_.OwnStream();
  actor_.SetDevice(user.device);
  cucache::GraphScope scope(allocator_);
  const Graph graph = Capture(user, scope, nullptr);
  actor_.Guarded(meanwhile);
  Launch(launcher, graph);
  sim_.DestroyGraph(graph);
}

void ActorGraphs::AddToPool() {
  const Party user = actor_.OwnStream();
  const Party launcher = actor_.OwnStream();
  actor_.SetDevice(user.device);
  if (!pool_) pool_.emplace(allocator_);
  cucache::GraphScope scope(*pool_);
  Simulator::Use result;
  pooled_.push_back(
      Capture(user, scope, actor_.Below(2) == 0 ? &result : nullptr));
  LaunchInTurn(launcher, pooled_.back());
  if (result.pointer == nullptr) return;

  // No launch follows this read. The graphs so far might overwrite the result,
  // and so must go; to keep later ones from it is the allocator's job.
  actor_.Launch(launcher, result);
  MustFree(allocator_, const_cast<void*>(result.pointer),
           actor_.Name(launcher));
  DestroyPooled();
}

void ActorGraphs::Relaunch() {
  if (pooled_.empty()) return;
  const Party launcher = actor_.OwnStream();
  LaunchInTurn(launcher, pooled_[actor_.Below(pooled_.size())]);
}

void ActorGraphs::DestroyPooled() {
  for (const Graph graph : pooled_) sim_.DestroyGraph(graph);
  pooled_.clear();
}

void ActorGraphs::DropPool() {
  DestroyPooled();
  pool_.reset();
  last_launch_.reset();
}

}  // namespace hazards
