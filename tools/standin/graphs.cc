// Graphs as wholes: their capture, their shape, their copies and their launch.
#include "tools/standin/graphs.h"

#include <algorithm>
#include <fstream>

namespace standin {
namespace {

cudaError_t CaptureState(
    cudaStream_t handle, cudaStreamCaptureStatus* state,
    const std::function<void(sim::Capture&, sim::Stream&)>& read) {
  return InContext([&](Gpu& gpu, int device) {
    sim::Machine& m = gpu.machine();
    *state = cudaStreamCaptureStatusNone;
    return m.Order(Call::kQueryCapture, device, handle, [&](sim::Stream& s) {
      if (m.streams.Barred(s)) return Status::kCaptureImplicit;
      if (s.capture == nullptr) return Status::kSuccess;
      *state = s.capture->invalidated() ? cudaStreamCaptureStatusInvalidated
                                        : cudaStreamCaptureStatusActive;
      if (read) read(*s.capture, s);
      return Status::kSuccess;
    });
  });
}

template <typename Handle>
Status Keep(sim::Machine& m, sim::Graph graph, Handle* handle) {
  m.graphs.emplace(++m.graphs_made, std::move(graph));
  *handle = reinterpret_cast<Handle>(m.graphs_made);
  return Status::kSuccess;
}

// As CUDA fills a list: without one it gives the count, and it clears the rest.
Status GiveNodes(cudaGraph_t graph, const std::vector<sim::NodeId>& ids,
                 cudaGraphNode_t* nodes, size_t* count) {
  for (size_t i = 0; nodes != nullptr && i < *count; ++i) {
    nodes[i] =
        i < ids.size() ? HandleOf(sim::AddressOf(graph), ids[i]) : nullptr;
  }
  *count = nodes != nullptr ? std::min(*count, ids.size()) : ids.size();
  return Status::kSuccess;
}

template <typename Wanted>
cudaError_t ListNodes(cudaGraph_t handle, cudaGraphNode_t* nodes, size_t* count,
                      Wanted wanted) {
  return WithGraph(handle, [&](sim::Machine&, const sim::Graph& graph) {
    std::vector<sim::NodeId> ids;
    for (const auto& [id, node] : graph.nodes) {
      if (wanted(node)) ids.push_back(id);
    }
    return GiveNodes(handle, ids, nodes, count);
  });
}

cudaError_t ChangeEdges(cudaGraph_t handle, const cudaGraphNode_t* from,
                        const cudaGraphNode_t* to, size_t count, bool add) {
  return WithGraph(handle, [&](sim::Machine&, sim::Graph& graph) {
    for (size_t i = 0; i < count; ++i) {
      if (!graph.nodes.contains(IdOf(from[i])) ||
          !graph.nodes.contains(IdOf(to[i]))) {
        return Status::kInvalidValue;
      }
      std::vector<sim::NodeId>& after = graph.nodes.at(IdOf(to[i])).after;
      if ((std::ranges::count(after, IdOf(from[i])) == 0) != add) {
        return Status::kInvalidValue;
      }
      if (std::erase(after, IdOf(from[i])) == 0) after.push_back(IdOf(from[i]));
    }
    return Status::kSuccess;
  });
}

bool SameShape(const sim::Graph& a, const sim::Graph& b) {
  return std::ranges::equal(a.nodes, b.nodes, [](const auto& x, const auto& y) {
    return x.first == y.first && x.second.type == y.second.type &&
           x.second.after == y.second.after;
  });
}

}  // namespace

Status IdsIn(const sim::Graph& graph, const cudaGraphNode_t* nodes,
             size_t count, std::vector<sim::NodeId>* ids) {
  for (size_t i = 0; i < count; ++i) {
    if (!graph.nodes.contains(IdOf(nodes[i]))) return Status::kInvalidValue;
    ids->push_back(IdOf(nodes[i]));
  }
  return Status::kSuccess;
}

}  // namespace standin

using standin::Call;
using standin::Failed;
using standin::Gpu;
using standin::GraphOf;
using standin::IdOf;
using standin::InContext;
using standin::Status;
using standin::WithGraph;
namespace sim = standin::sim;

static_assert(static_cast<int>(sim::CaptureMode::kRelaxed) ==
                      cudaStreamCaptureModeRelaxed &&
                  static_cast<int>(sim::CaptureMode::kGlobal) ==
                      cudaStreamCaptureModeGlobal,
              "capture modes are converted by their numbers");

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  const auto exchange = [mode](sim::Thread& thread) {
    *mode = static_cast<cudaStreamCaptureMode>(
        std::exchange(thread.mode, static_cast<sim::CaptureMode>(*mode)));
  };
  if (sim::Thread* thread = standin::Instant(Call::kOther)) {
    exchange(*thread);
    return cudaSuccess;
  }
  return InContext([=](Gpu& gpu, int) {
    exchange(gpu.thread());
    return gpu.Note();
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream,
                                   cudaStreamCaptureMode mode) {
  return InContext([&](Gpu& gpu, int device) {
    return gpu.BeginCapture(device, stream,
                            static_cast<sim::CaptureMode>(mode));
  });
}

#if CUDART_VERSION >= 12030
cudaError_t cudaStreamBeginCaptureToGraph(
    cudaStream_t stream, cudaGraph_t handle, const cudaGraphNode_t* after,
    const cudaGraphEdgeData*, size_t count, cudaStreamCaptureMode mode) {
  std::vector<sim::NodeId> ids;
  cudaError_t error =
      WithGraph(handle, [&](sim::Machine& m, const sim::Graph& graph) {
        return m.graphs.contains(sim::AddressOf(handle))
                   ? standin::IdsIn(graph, after, count, &ids)
                   : sim::kIllegalState;
      });
  if (error == cudaSuccess) error = cudaStreamBeginCapture(stream, mode);
  if (error != cudaSuccess) return error;
  return standin::Locked([&](sim::Machine& m, int device) {
    sim::Capture& capture =
        *m.streams.Find(stream, device, m.calls.thread())->capture;
    capture.graph_handle = sim::AddressOf(handle);
    capture.graph = std::move(m.graphs.extract(capture.graph_handle).mapped());
    capture.tips(0) = ids;
    return Status::kSuccess;
  });
}
#endif

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return InContext([&](Gpu& gpu, int device) {
    Gpu::GraphHandle made = 0;
    const Status status = gpu.EndCapture(device, stream, &made);
    if (graph != nullptr) *graph = reinterpret_cast<cudaGraph_t>(made);
    return status;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  cudaStreamCaptureStatus* state) {
  *state = cudaStreamCaptureStatusNone;
  if (standin::Instant(Call::kQueryCapture)) return cudaSuccess;
  return standin::CaptureState(stream, state, nullptr);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus* state,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** tips,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData** edges,
#endif
                                     size_t* count) {
  *state = cudaStreamCaptureStatusNone;
  if (standin::Instant(Call::kQueryCapture)) return cudaSuccess;
  return standin::CaptureState(
      stream, state, [&](sim::Capture& capture, sim::Stream& s) {
        if (id != nullptr) *id = capture.id();
        if (capture.invalidated()) return;
        if (graph != nullptr)
          *graph = reinterpret_cast<cudaGraph_t>(capture.graph_handle);
        if (count != nullptr) *count = capture.tips(s.lane).size();
        if (tips == nullptr) return;
        static thread_local std::vector<cudaGraphNode_t> handles;
        handles.clear();
        for (const sim::NodeId tip : capture.tips(s.lane)) {
          handles.push_back(standin::HandleOf(capture.graph_handle, tip));
        }
        *tips = handles.data();
#if CUDART_VERSION >= 13000
        if (edges != nullptr) *edges = nullptr;
#endif
      });
}

cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream,
                                                cudaGraphNode_t* nodes,
                                                STANDIN_EDGE_DATA(const)
                                                    size_t count,
                                                unsigned flags) {
  return standin::Locked([&](sim::Machine& m, int device) {
    const sim::Stream* s = m.streams.Find(stream, device, m.calls.thread());
    if (s == nullptr || s->capture == nullptr) return sim::kIllegalState;
    std::vector<sim::NodeId>& tips = s->capture->tips(s->lane);
    if (flags == cudaStreamSetCaptureDependencies) tips.clear();
    return standin::IdsIn(s->capture->graph, nodes, count, &tips);
  });
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned) {
  return standin::Locked(
      [&](sim::Machine& m, int) { return standin::Keep(m, {}, graph); });
}
cudaError_t cudaGraphClone(cudaGraph_t* clone, cudaGraph_t original) {
  return WithGraph(original, [&](sim::Machine& m, const sim::Graph& graph) {
    return standin::Keep(m, graph, clone);
  });
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return InContext(
      [&](Gpu& gpu, int) { return gpu.DestroyGraph(sim::AddressOf(graph)); });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes,
                              size_t* count) {
  return standin::ListNodes(graph, nodes, count,
                            [](const sim::Node&) { return true; });
}
cudaError_t cudaGraphGetRootNodes(cudaGraph_t graph, cudaGraphNode_t* nodes,
                                  size_t* count) {
  return standin::ListNodes(graph, nodes, count, [](const sim::Node& node) {
    return node.after.empty();
  });
}
cudaError_t cudaGraphNodeGetDependentNodes(cudaGraphNode_t first,
                                           cudaGraphNode_t* nodes,
                                           STANDIN_EDGE_DATA() size_t* count) {
  return standin::ListNodes(
      GraphOf(first), nodes, count, [&](const sim::Node& node) {
        return std::ranges::count(node.after, IdOf(first)) > 0;
      });
}
cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node,
                                         cudaGraphNode_t* nodes,
                                         STANDIN_EDGE_DATA() size_t* count) {
  return WithGraph(GraphOf(node), [&](sim::Machine&, const sim::Graph& graph) {
    const auto found = graph.nodes.find(IdOf(node));
    return found == graph.nodes.end()
               ? Status::kInvalidValue
               : standin::GiveNodes(GraphOf(node), found->second.after, nodes,
                                    count);
  });
}
cudaError_t cudaGraphGetEdges(cudaGraph_t handle, cudaGraphNode_t* from,
                              cudaGraphNode_t* to,
                              STANDIN_EDGE_DATA() size_t* count) {
  return WithGraph(handle, [&](sim::Machine&, const sim::Graph& graph) {
    std::vector<sim::NodeId> firsts;
    std::vector<sim::NodeId> seconds;
    for (const auto& [id, node] : graph.nodes) {
      firsts.insert(firsts.end(), node.after.begin(), node.after.end());
      seconds.resize(firsts.size(), id);
    }
    size_t room = *count;
    standin::GiveNodes(handle, firsts, from, &room);
    return standin::GiveNodes(handle, seconds, to, count);
  });
}
cudaError_t cudaGraphAddDependencies(cudaGraph_t graph,
                                     const cudaGraphNode_t* from,
                                     const cudaGraphNode_t* to,
                                     STANDIN_EDGE_DATA(const) size_t count) {
  return standin::ChangeEdges(graph, from, to, count, true);
}
cudaError_t cudaGraphRemoveDependencies(cudaGraph_t graph,
                                        const cudaGraphNode_t* from,
                                        const cudaGraphNode_t* to,
                                        STANDIN_EDGE_DATA(const) size_t count) {
  return standin::ChangeEdges(graph, from, to, count, false);
}

cudaError_t cudaGraphDebugDotPrint(cudaGraph_t handle, const char* path,
                                   unsigned) {
  return WithGraph(handle, [&](sim::Machine&, const sim::Graph& graph) {
    std::ofstream out(path);
    out << "digraph dot {\n";
    for (const auto& [id, node] : graph.nodes) {
      out << id << ";\n";
      for (const sim::NodeId first : node.after)
        out << first << " -> " << id << ";\n";
    }
    return out << "}\n" ? Status::kSuccess : Status{cudaErrorOperatingSystem};
  });
}

// An executable graph is a copy, with a handle of the same kind.
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable,
                                 cudaGraph_t handle, unsigned long long) {
  return WithGraph(handle, [&](sim::Machine& m, const sim::Graph& graph) {
    const bool cyclic = graph.InOrder().size() < graph.nodes.size();
    return cyclic || !m.graphs.contains(sim::AddressOf(handle))
               ? Status::kInvalidValue
               : standin::Keep(m, graph, executable);
  });
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable,
                                          cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}
cudaError_t cudaGraphInstantiateWithParams(cudaGraphExec_t* executable,
                                           cudaGraph_t graph,
                                           cudaGraphInstantiateParams* how) {
  const cudaError_t error = cudaGraphInstantiate(executable, graph, how->flags);
  how->result_out = error == cudaSuccess ? cudaGraphInstantiateSuccess
                                         : cudaGraphInstantiateError;
  return error;
}
cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t handle,
                                cudaGraphExecUpdateResultInfo* result) {
  return WithGraph(executable, [&](sim::Machine& m, sim::Graph& old) {
    const sim::Graph* graph = m.FindGraph(sim::AddressOf(handle));
    if (graph == nullptr) return Status::kInvalidValue;
    *result = {};
    if (!standin::SameShape(old, *graph)) {
      result->result = cudaGraphExecUpdateErrorTopologyChanged;
      return Status{cudaErrorGraphExecUpdateFailure};
    }
    old = *graph;
    return Status::kSuccess;
  });
}
cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t) {
  return WithGraph(executable, [](sim::Machine&, const sim::Graph& graph) {
    return graph.Prepare();
  });
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return InContext([&](Gpu& gpu, int device) {
    return gpu.LaunchGraph(device, stream, sim::AddressOf(executable));
  });
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return cudaGraphDestroy(reinterpret_cast<cudaGraph_t>(executable));
}

}  // extern "C"
