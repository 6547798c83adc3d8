// The CUDA graphs of one thread of the random program.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "test/hazards/actor.h"

namespace hazards {

class ActorGraphs {
 public:
  ActorGraphs(Actor& actor, cucache::Simulator& sim)
      : actor_(actor), sim_(sim), allocator_(actor.AnyAllocator()) {}
  ActorGraphs(const ActorGraphs&) = delete;
  ActorGraphs& operator=(const ActorGraphs&) = delete;
  ~ActorGraphs() { DropPool(); }

  // Captures a graph in a scope of its own, calls `meanwhile`, launches it and
  // releases it.
  void RunOnce(const std::function<void()>& meanwhile);

  // Captures a graph in the thread's GraphPool, and launches it.
  void AddToPool();
  // Launches one of the pool's graphs again, after all earlier launches.
  void Relaunch();
  void DropPool();

 private:
  using Graph = cucache::Simulator::GraphHandle;

  // Closes `scope`. If `result` is given, one block may be left live in it.
  Graph Capture(const Party& user, cucache::GraphScope& scope,
                cucache::Simulator::Use* result);
  void Launch(const Party& launcher, Graph graph);
  void LaunchInTurn(const Party& launcher, Graph graph);
  void DestroyPooled();

  Actor& actor_;
  cucache::Simulator& sim_;
  cucache::CuMemoryAllocator& allocator_;
  std::optional<cucache::GraphPool> pool_;
  std::vector<Graph> pooled_;
  Event last_launch_;  // Of the pool's graphs.
};

}  // namespace hazards
