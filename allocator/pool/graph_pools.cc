#include "pool/graph_pools.h"

#include <algorithm>

namespace cucache::detail {
namespace {

bool Has(const Graphs& graphs, const GraphMemory& graph) {
  return std::any_of(graphs.begin(), graphs.end(),
                     [&](const auto& each) { return each.get() == &graph; });
}

std::pair<std::uint64_t, std::uint64_t> SharedKey(const GraphMemory& graph) {
  return {0, AddressOf(&graph)};
}

}  // namespace

Lane& GraphPools::BranchOf(const Caller& caller, const Graphs& graphs) {
  Branch& branch = branches_[{caller.capture.id, caller.branch()}];
  Unite(&branch.graphs, graphs);
  return branch.lane;
}

Lane* GraphPools::SharedBy(const Graphs& graphs) {
  // With scopes of several pools open, a capture may be any one's.
  if (graphs.size() != 1) return nullptr;
  const auto shared = branches_.find(SharedKey(*graphs[0]));
  return shared != branches_.end() ? &shared->second.lane : nullptr;
}

void GraphPools::Park(const std::list<Pending>& blocks, const Graphs& graphs,
                      bool shareable) {
  std::list<Parked> more;
  for (const Pending& each : blocks) more.push_back({each, graphs, shareable});
  for (const Pending& each : blocks) parked_bytes_ += each.block->size;
  parked_.splice(parked_.end(), more);
}

Prerequisites GraphPools::WorkBefore(const GraphMemory& graph) const {
  Prerequisites all;
  for (const Parked& parked : parked_) {
    if (!parked.SharedWithin(graph)) continue;
    for (const Prerequisite& work : parked.pending.after) {
      Depend(&all, *work.timeline, work.stamp);
    }
  }
  return all;
}

void GraphPools::Open(Arena& arena, const std::shared_ptr<GraphMemory>& graph) {
  // A capture that is under way may have freed some of these itself.
  if (graph->open_scopes > 1) return;
  parked_.remove_if([&](const Parked& parked) {
    if (!parked.SharedWithin(*graph) || !AllFinished(parked.pending.after)) {
      return false;
    }
    Branch& shared = branches_[SharedKey(*graph)];
    shared.graphs = parked.graphs;
    parked_bytes_ -= parked.pending.block->size;
    arena.Merge(*shared.lane.spans, parked.pending.block, 0);
    return true;
  });
}

template <typename Predicate>
void GraphPools::CloseIf(Predicate is_over) {
  for (auto next = branches_.begin(); next != branches_.end();) {
    const auto branch = next++;
    auto& [lane, graphs] = branch->second;
    if (!is_over(graphs)) continue;
    for (Block* span : lane.spans->List()) {
      Park({Pending{span}}, graphs, true);
      lane.spans->Remove(span);
    }
    branches_.erase(branch);
  }
}

void GraphPools::Close(const GraphMemory& graph) {
  CloseIf([&](const Graphs& graphs) { return Has(graphs, graph); });
}

void GraphPools::Unpark(std::list<Pending>* pending) {
  CloseIf(AllReleased);
  parked_.remove_if([&](Parked& parked) {
    if (!DependOnReleased(&parked.pending.after, parked.graphs)) return false;
    parked_bytes_ -= pending->emplace_back(parked.pending).block->size;
    return true;
  });
}

std::vector<const Lane*> GraphPools::lanes() const {
  std::vector<const Lane*> all;
  all.reserve(branches_.size());
  for (const auto& [stream, branch] : branches_) all.push_back(&branch.lane);
  return all;
}

}  // namespace cucache::detail
