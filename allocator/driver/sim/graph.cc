#include "driver/sim/graph.h"

#include <algorithm>

namespace cucache::detail::sim {

std::vector<NodeId> Graph::InOrder() const {
  std::vector<NodeId> order;
  std::vector<std::size_t> awaited(last_id + 1);
  std::vector<std::vector<NodeId>> followers(last_id + 1);
  for (const auto& [id, node] : nodes) {
    awaited[id] = node.after.size();
    if (node.after.empty()) order.push_back(id);
    for (const NodeId first : node.after) followers[first].push_back(id);
  }
  for (std::size_t i = 0; i < order.size(); ++i) {
    for (const NodeId next : followers[order[i]]) {
      if (--awaited[next] == 0) order.push_back(next);
    }
  }
  return order;
}

bool Graph::All(const std::function<bool(const Node&)>& test) const {
  return std::ranges::all_of(nodes, [&](const auto& entry) {
    const Node& node = entry.second;
    return !node.enabled ||
           (test(node) && (!node.child || node.child->All(test)));
  });
}

Status Graph::Prepare() const {
  Status status = Status::kSuccess;
  All([&](const Node& node) {
    return !node.prepare || !Failed(status = node.prepare());
  });
  return status;
}

}  // namespace cucache::detail::sim
