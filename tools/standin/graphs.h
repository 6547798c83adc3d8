// What the stand-in's calls on graphs share.
#pragma once

#include <vector>

#include "tools/standin/runtime.h"

// From CUDA 13 calls about edges take their data, which changes nothing here.
#if CUDART_VERSION >= 13000
#define STANDIN_EDGE_DATA(qualifier) qualifier cudaGraphEdgeData *,
#else
#define STANDIN_EDGE_DATA(qualifier)
#endif

namespace standin {

// A node's handle is its graph's and its id, which a copy of the graph keeps.
inline cudaGraphNode_t HandleOf(Gpu::GraphHandle graph, sim::NodeId node) {
  return static_cast<cudaGraphNode_t>(sim::PointerTo(graph << 32 | node));
}
inline sim::NodeId IdOf(cudaGraphNode_t node) {
  return static_cast<sim::NodeId>(sim::AddressOf(node));
}
inline cudaGraph_t GraphOf(cudaGraphNode_t node) {
  return static_cast<cudaGraph_t>(sim::PointerTo(sim::AddressOf(node) >> 32));
}

// Runs `body`, under the lock, on a graph or an executable one.
template <typename Body>
cudaError_t WithGraph(const void* handle, Body body) {
  return Locked([&](sim::Machine& m, int) {
    sim::Graph* graph = m.FindGraph(sim::AddressOf(handle));
    return graph != nullptr ? body(m, *graph) : Status::kInvalidValue;
  });
}

// Fails if one of the nodes is not that graph's.
Status IdsIn(const sim::Graph& graph, const cudaGraphNode_t* nodes,
             size_t count, std::vector<sim::NodeId>* ids);

// Where a new node goes, and where its handle is stored.
struct NodePlace {
  cudaGraphNode_t* made;
  cudaGraph_t graph;
  const cudaGraphNode_t* after;
  size_t count;
};
cudaError_t AddNode(const NodePlace& place, sim::Node node);

// The nodes that record and wait for an event outside their graph.
sim::Node EventNode(cudaGraphNodeType type, cudaEvent_t event);

}  // namespace standin
