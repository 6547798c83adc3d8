// A graph: work that is stored to be launched later. The machine's lock is held
// throughout.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "driver/sim/common.h"
#include "driver/sim/work.h"

namespace cucache::detail::sim {

// A kernel, copy or fill.
struct Work {
  std::vector<Use> uses;
  std::function<void()> body;
};

// References to user objects. Copies of a graph, and its launches until they
// finish, have references of their own.
using Attachments = std::vector<std::shared_ptr<void>>;

struct Graph;
using NodeId = std::uint32_t;  // From 1.

struct Node {
  int type = 0;  // A cudaGraphNodeType, which only the stand-in reads.
  std::vector<NodeId> after{};
  bool enabled = true;

  // A node does whichever of these it has.
  Work work{};
  std::shared_ptr<const Graph> child{};
  std::function<Status()> prepare{};  // Before any of a launch is queued.
  std::function<void(Position&)> on_launch{};  // With its place in that launch.
};

struct Graph {
  NodeId Add(Node node) {
    nodes.emplace_hint(nodes.end(), ++last_id, std::move(node));
    return last_id;
  }
  // Each node after those that it follows. A cycle's nodes are left out.
  std::vector<NodeId> InOrder() const;
  // Whether `test` holds for each enabled node, those of children included.
  bool All(const std::function<bool(const Node&)>& test) const;
  Status Prepare() const;

  std::map<NodeId, Node> nodes;
  NodeId last_id = 0;
  Attachments attachments;
};

}  // namespace cucache::detail::sim
