// The nodes of explicit graphs. One that stands for a call holds a capture of
// that call, so it does just what the call would.
#include <cstring>

#include "tools/standin/graphs.h"

namespace standin {
namespace {

// What a node is to do: a graph, or a call to make on a stream.
struct Task {
  cudaGraphNodeType type;
  std::function<cudaError_t(cudaStream_t)> call = nullptr;
  cudaGraph_t graph = nullptr;
};

Task KernelTask(const auto& p) {
  return {cudaGraphNodeTypeKernel, [=](cudaStream_t stream) {
            return cudaLaunchKernel(p.func, p.gridDim, p.blockDim,
                                    p.kernelParams, p.sharedMemBytes, stream);
          }};
}

Task CopyTask(const cudaMemcpy3DParms& p) {
  return {cudaGraphNodeTypeMemcpy,
          [=](cudaStream_t stream) { return cudaMemcpy3DAsync(&p, stream); }};
}

Task CopyTask(void* to, const void* from, size_t bytes) {
  return {cudaGraphNodeTypeMemcpy, [=](cudaStream_t stream) {
            return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
          }};
}

// Unlike cudaMemset, a node may repeat a value of 2 or 4 bytes.
Task FillTask(const auto& p) {
  const auto row = [p](size_t y) {
    return static_cast<char*>(p.dst) + y * p.pitch;
  };
  const size_t width = p.width * p.elementSize;
  const auto fill = [=] {
    for (size_t y = 0; y < p.height; ++y) {
      for (size_t x = 0; x < width; x += p.elementSize) {
        std::memcpy(row(y) + x, &p.value, p.elementSize);
      }
    }
  };
  return {
      cudaGraphNodeTypeMemset, [=](cudaStream_t stream) {
        return InContext([&](Gpu& gpu, int device) {
          if (p.elementSize != 1 && p.elementSize != 2 && p.elementSize != 4) {
            return Status::kInvalidValue;
          }
          std::vector<sim::Use> rows;
          rows.reserve(p.height);
          for (size_t y = 0; y < p.height; ++y)
            rows.push_back(Gpu::Writes(row(y), width));
          return gpu.Launch(device, stream, std::move(rows), fill);
        });
      }};
}

Task HostTask(const auto& p) {
  return {cudaGraphNodeTypeHost, [=](cudaStream_t stream) {
            return cudaLaunchHostFunc(stream, p.fn, p.userData);
          }};
}

Task ChildTask(cudaGraph_t graph) {
  return {cudaGraphNodeTypeGraph, nullptr, graph};
}

cudaError_t CaptureOf(const Task& task, cudaGraph_t* graph) {
  cudaStream_t stream = nullptr;
  cudaError_t error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (error != cudaSuccess) return error;
  error = cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
  if (error == cudaSuccess) error = task.call(stream);
  if (error == cudaSuccess) error = cudaStreamEndCapture(stream, graph);
  cudaStreamDestroy(stream);
  return error;
}

cudaError_t MakeNode(const Task& task, sim::Node* node) {
  cudaGraph_t handle = task.graph;
  if (task.call) {
    if (const cudaError_t error = CaptureOf(task, &handle)) return error;
  }
  return WithGraph(handle, [&](sim::Machine& m, const sim::Graph& graph) {
    node->type = task.type;
    node->child = std::make_shared<const sim::Graph>(graph);
    if (task.call) m.graphs.erase(sim::AddressOf(handle));
    return Status::kSuccess;
  });
}

cudaError_t AddTask(const NodePlace& place, const Task& task) {
  sim::Node node;
  const cudaError_t error = MakeNode(task, &node);
  return error != cudaSuccess ? error : AddNode(place, std::move(node));
}

// Runs `body` on the counterpart of `node` in a graph or a copy of it.
template <typename Body>
cudaError_t WithNode(const void* owner, cudaGraphNode_t node, Body body) {
  return WithGraph(owner, [&](sim::Machine&, sim::Graph& graph) {
    const auto found = graph.nodes.find(IdOf(node));
    if (found == graph.nodes.end()) return Status::kInvalidValue;
    body(graph, found->second);
    return Status::kSuccess;
  });
}

cudaError_t SetTask(const void* owner, cudaGraphNode_t handle,
                    const Task& task) {
  sim::Node changed;
  if (const cudaError_t error = MakeNode(task, &changed)) return error;
  return WithNode(owner, handle, [&](sim::Graph&, sim::Node& node) {
    node.work = {};
    node.child = std::move(changed.child);
  });
}

}  // namespace

cudaError_t AddNode(const NodePlace& place, sim::Node node) {
  return WithGraph(place.graph, [&](sim::Machine&, sim::Graph& graph) {
    const Status status = IdsIn(graph, place.after, place.count, &node.after);
    if (!Failed(status)) {
      *place.made =
          HandleOf(sim::AddressOf(place.graph), graph.Add(std::move(node)));
    }
    return status;
  });
}

sim::Node EventNode(cudaGraphNodeType type, cudaEvent_t handle) {
  sim::Machine& m = running.load()->machine();
  sim::Node node;
  node.type = type;
  node.on_launch = [&m, type, handle](sim::Position& here) {
    sim::Event* event = m.streams.Find(handle);
    if (event == nullptr) return;
    if (type == cudaGraphNodeTypeWaitEvent)
      return m.work.Join(here, event->position);
    event->recorded = true;
    event->capture = 0;
    event->position = here;
  };
  return node;
}

}  // namespace standin

using standin::AddNode;
using standin::AddTask;
using standin::GraphOf;
using standin::SetTask;
using standin::WithNode;
namespace sim = standin::sim;

// The three calls that add a kind of node, change it, and change it in an
// executable graph.
#define STANDIN_NODE_CALLS(Kind, Set, task, ...)                             \
  cudaError_t cudaGraphAdd##Kind(cudaGraphNode_t* made, cudaGraph_t graph,   \
                                 const cudaGraphNode_t* after, size_t count, \
                                 __VA_ARGS__) {                              \
    return AddTask({made, graph, after, count}, standin::task);              \
  }                                                                          \
  cudaError_t cudaGraph##Set(cudaGraphNode_t node, __VA_ARGS__) {            \
    return SetTask(GraphOf(node), node, standin::task);                      \
  }                                                                          \
  cudaError_t cudaGraphExec##Set(cudaGraphExec_t executable,                 \
                                 cudaGraphNode_t node, __VA_ARGS__) {        \
    return SetTask(executable, node, standin::task);                         \
  }

extern "C" {

STANDIN_NODE_CALLS(KernelNode, KernelNodeSetParams, KernelTask(*p),
                   const cudaKernelNodeParams* p)
STANDIN_NODE_CALLS(MemcpyNode, MemcpyNodeSetParams, CopyTask(*p),
                   const cudaMemcpy3DParms* p)
STANDIN_NODE_CALLS(MemcpyNode1D, MemcpyNodeSetParams1D,
                   CopyTask(to, from, bytes), void* to, const void* from,
                   size_t bytes, cudaMemcpyKind)
STANDIN_NODE_CALLS(MemsetNode, MemsetNodeSetParams, FillTask(*p),
                   const cudaMemsetParams* p)
STANDIN_NODE_CALLS(HostNode, HostNodeSetParams, HostTask(*p),
                   const cudaHostNodeParams* p)

cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t* made, cudaGraph_t graph,
                                       const cudaGraphNode_t* after,
                                       size_t count, cudaGraph_t child) {
  return AddTask({made, graph, after, count}, standin::ChildTask(child));
}
cudaError_t cudaGraphExecChildGraphNodeSetParams(cudaGraphExec_t executable,
                                                 cudaGraphNode_t node,
                                                 cudaGraph_t child) {
  return SetTask(executable, node, standin::ChildTask(child));
}
cudaError_t cudaGraphAddEmptyNode(cudaGraphNode_t* made, cudaGraph_t graph,
                                  const cudaGraphNode_t* after, size_t count) {
  return AddNode({made, graph, after, count}, {.type = cudaGraphNodeTypeEmpty});
}
cudaError_t cudaGraphAddEventRecordNode(cudaGraphNode_t* made,
                                        cudaGraph_t graph,
                                        const cudaGraphNode_t* after,
                                        size_t count, cudaEvent_t event) {
  return AddNode({made, graph, after, count},
                 standin::EventNode(cudaGraphNodeTypeEventRecord, event));
}
cudaError_t cudaGraphAddEventWaitNode(cudaGraphNode_t* made, cudaGraph_t graph,
                                      const cudaGraphNode_t* after,
                                      size_t count, cudaEvent_t event) {
  return AddNode({made, graph, after, count},
                 standin::EventNode(cudaGraphNodeTypeWaitEvent, event));
}

#if CUDART_VERSION >= 12020
cudaError_t cudaGraphAddNode(cudaGraphNode_t* made, cudaGraph_t graph,
                             const cudaGraphNode_t* after,
                             STANDIN_EDGE_DATA(const) size_t count,
                             cudaGraphNodeParams* p) {
  const standin::NodePlace place{made, graph, after, count};
  switch (p->type) {
    case cudaGraphNodeTypeKernel:
      return AddTask(place, standin::KernelTask(p->kernel));
    case cudaGraphNodeTypeMemcpy:
      return AddTask(place, standin::CopyTask(p->memcpy.copyParams));
    case cudaGraphNodeTypeMemset:
      return AddTask(place, standin::FillTask(p->memset));
    case cudaGraphNodeTypeHost:
      return AddTask(place, standin::HostTask(p->host));
    case cudaGraphNodeTypeGraph:
      return AddTask(place, standin::ChildTask(p->graph.graph));
    case cudaGraphNodeTypeEmpty:
      return cudaGraphAddEmptyNode(made, graph, after, count);
    default:
      return standin::NotModelled("cudaGraphAddNode for this kind of node");
  }
}
#endif

cudaError_t cudaGraphDestroyNode(cudaGraphNode_t handle) {
  return WithNode(GraphOf(handle), handle, [&](sim::Graph& graph, sim::Node&) {
    graph.nodes.erase(standin::IdOf(handle));
    for (auto& [id, node] : graph.nodes)
      std::erase(node.after, standin::IdOf(handle));
  });
}
// The nodes of a capture all pass for kernels.
cudaError_t cudaGraphNodeGetType(cudaGraphNode_t handle,
                                 cudaGraphNodeType* type) {
  return WithNode(GraphOf(handle), handle,
                  [&](sim::Graph&, const sim::Node& node) {
                    *type = static_cast<cudaGraphNodeType>(node.type);
                  });
}
cudaError_t cudaGraphNodeFindInClone(cudaGraphNode_t* found,
                                     cudaGraphNode_t original,
                                     cudaGraph_t clone) {
  return WithNode(clone, original, [&](sim::Graph&, const sim::Node&) {
    *found = standin::HandleOf(sim::AddressOf(clone), standin::IdOf(original));
  });
}
cudaError_t cudaGraphNodeSetEnabled(cudaGraphExec_t executable,
                                    cudaGraphNode_t handle, unsigned enabled) {
  return WithNode(executable, handle, [&](sim::Graph&, sim::Node& node) {
    node.enabled = enabled != 0;
  });
}

}  // extern "C"
