// Streams, events, graph capture and kernel launches.
#include <map>
#include <vector>

#include "tools/standin/runtime.h"

using standin::Call;
using standin::Failed;
using standin::Gpu;
using standin::InContext;
using standin::Own;
using standin::Status;
using standin::Unsafe;
namespace sim = standin::sim;

static_assert(static_cast<int>(sim::CaptureMode::kRelaxed) ==
                      cudaStreamCaptureModeRelaxed &&
                  static_cast<int>(sim::CaptureMode::kGlobal) ==
                      cudaStreamCaptureModeGlobal,
              "capture modes are converted by their numbers");

namespace {

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
};
thread_local std::vector<Configuration> configurations;

// Kernels register before main, in any order, and are never forgotten.
struct KernelNames {
  std::mutex mutex;
  std::map<const void*, const char*> by_stub;
};
KernelNames& Names() {
  static auto& names = *new KernelNames;
  return names;
}

const char* NameOf(const void* stub) {
  const std::lock_guard lock(Names().mutex);
  const auto found = Names().by_stub.find(stub);
  return found == Names().by_stub.end() ? "" : found->second;
}

Gpu::GraphHandle GraphOf(const void* handle) { return sim::AddressOf(handle); }

cudaError_t CaptureState(cudaStream_t handle, cudaStreamCaptureStatus* state,
                         unsigned long long* id, cudaGraph_t* graph = nullptr) {
  if (standin::Instant(Call::kQueryCapture)) {
    *state = cudaStreamCaptureStatusNone;
    return cudaSuccess;
  }
  return InContext([=](Gpu& gpu, int device) {
    sim::Machine& m = gpu.machine();
    *state = cudaStreamCaptureStatusNone;
    return m.Order(Call::kQueryCapture, device, handle, [&](sim::Stream& s) {
      if (m.streams.Barred(s)) return Status::kCaptureImplicit;
      if (s.capture == nullptr) return Status::kSuccess;
      *state = s.capture->invalidated() ? cudaStreamCaptureStatusInvalidated
                                        : cudaStreamCaptureStatusActive;
      if (id != nullptr) *id = s.capture->id();
      if (graph != nullptr && !s.capture->invalidated()) {
        *graph = reinterpret_cast<cudaGraph_t>(s.capture->graph_handle);
      }
      return Status::kSuccess;
    });
  });
}

}  // namespace

extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return InContext([&](Gpu& gpu, int device) {
    return (flags & cudaStreamNonBlocking) != 0
               ? gpu.CreateStream(device, stream)
               : gpu.CreateBlockingStream(device, stream);
  });
}
cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, 0);
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags,
                                         int) {
  return cudaStreamCreateWithFlags(stream, flags);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return InContext(
      [&](Gpu& gpu, int device) { return gpu.DestroyStream(device, stream); });
}
cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  if (!cucache::IsDefaultStream(stream) && standin::Instant(Call::kStreamId)) {
    *id = reinterpret_cast<const sim::Stream*>(stream)->id();
    return cudaSuccess;
  }
  return InContext([=](Gpu& gpu, int) {
    std::uint64_t found = 0;
    const Status status = gpu.StreamId(stream, &found);
    if (!Failed(status)) *id = found;
    return status;
  });
}
cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  return InContext(
      [&](Gpu& gpu, int) { return gpu.StreamDevice(stream, device); });
}
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return Unsafe(
      [&](Gpu& gpu, int device) { return gpu.QueryStream(device, stream); });
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Unsafe([&](Gpu& gpu, int device) {
    return gpu.SynchronizeStream(device, stream);
  });
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event,
                                unsigned flags) {
  if (flags == 0 && standin::Instant(Call::kWaitEvent)) return cudaSuccess;
  return InContext([=](Gpu& gpu, int device) {
    return flags == 0 ? gpu.WaitEvent(device, stream, event)
                      : Status::kNotSupported;
  });
}

// CUB makes an event for every block, so for timing one is just a unique
// number.
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return InContext([&](Gpu& gpu, int device) {
    if ((flags & cudaEventInterprocess) != 0 &&
        (flags & cudaEventDisableTiming) == 0) {
      return Status::kInvalidValue;
    }
    if (gpu.machine().options.checked) {
      const Status status = gpu.CreateEvent(device, event);
      if (!Failed(status)) reinterpret_cast<sim::Event*>(*event)->flags = flags;
      return status;
    }
    const sim::Thread& thread = gpu.thread();
    *event = reinterpret_cast<cudaEvent_t>(
        thread.id << 40 | thread.calls[static_cast<int>(Call::kCreateEvent)]);
    return gpu.machine().calls.Enter(Call::kCreateEvent);
  });
}
cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, 0);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  if (standin::Instant(Call::kDestroyEvent)) return cudaSuccess;
  return InContext([=](Gpu& gpu, int device) {
    return gpu.machine().options.checked
               ? gpu.DestroyEvent(device, event)
               : gpu.machine().calls.Enter(Call::kDestroyEvent);
  });
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (standin::Instant(Call::kRecordEvent)) return cudaSuccess;
  return InContext([=](Gpu& gpu, int device) {
    const Status status = gpu.RecordEvent(device, event, stream);
    if (Failed(status) || !gpu.options().checked) return status;
    // Another process cannot run this one's work by waiting for it.
    const std::lock_guard lock(gpu.machine().mutex);
    const auto& recorded = *reinterpret_cast<sim::Event*>(event);
    if ((recorded.flags & cudaEventInterprocess) != 0) {
      gpu.machine().work.Finish(recorded.position);
    }
    return status;
  });
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (standin::Instant(Call::kQueryEvent)) return cudaSuccess;
  return Unsafe(
      [=](Gpu& gpu, int device) { return gpu.QueryEvent(device, event); });
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return Unsafe([&](Gpu& gpu, int device) {
    return gpu.SynchronizeEvent(device, event);
  });
}
// Simulated work takes no time that could be reported.
cudaError_t cudaEventElapsedTime(float*, cudaEvent_t, cudaEvent_t) {
  return InContext([](Gpu&, int) { return Status::kNotSupported; });
}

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
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return InContext([&](Gpu& gpu, int device) {
    Gpu::GraphHandle made = 0;
    const Status status = gpu.EndCapture(device, stream, &made);
    *graph = reinterpret_cast<cudaGraph_t>(made);
    return status;
  });
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  cudaStreamCaptureStatus* state) {
  return CaptureState(stream, state, nullptr);
}
// The arguments that differ between CUDA 12 and 13 describe the graph's nodes,
// which the stand-in does not expose.
#if CUDART_VERSION >= 13000
#define STANDIN_GRAPH_DETAILS                                               \
  cudaGraph_t *graph, const cudaGraphNode_t **, const cudaGraphEdgeData **, \
      size_t *
#else
#define STANDIN_GRAPH_DETAILS \
  cudaGraph_t *graph, const cudaGraphNode_t **, size_t *
#endif
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus* state,
                                     unsigned long long* id,
                                     STANDIN_GRAPH_DETAILS) {
  return CaptureState(stream, state, id, graph);
}
cudaError_t cudaStreamGetCaptureInfo_ptsz(cudaStream_t stream,
                                          cudaStreamCaptureStatus* state,
                                          unsigned long long* id,
                                          STANDIN_GRAPH_DETAILS) {
  return CaptureState(Own(stream), state, id, graph);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long) {
  return InContext([&](Gpu& gpu, int device) {
    sim::Machine& m = gpu.machine();
    return m.Run(Call::kOther, device, [&] {
      if (!m.graphs.contains(GraphOf(graph))) return Status::kInvalidValue;
      m.graphs.emplace(++m.graphs_made, m.graphs.at(GraphOf(graph)));
      *executable = reinterpret_cast<cudaGraphExec_t>(m.graphs_made);
      return Status::kSuccess;
    });
  });
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable,
                                          cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return InContext([&](Gpu& gpu, int device) {
    return gpu.LaunchGraph(device, stream, GraphOf(executable));
  });
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return InContext(
      [&](Gpu& gpu, int) { return gpu.DestroyGraph(GraphOf(graph)); });
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return cudaGraphDestroy(reinterpret_cast<cudaGraph_t>(executable));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function,
                               void* data) {
  return InContext([&](Gpu& gpu, int device) {
    return gpu.Launch(device, stream, {}, [=] { function(data); });
  });
}
cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block,
                             void** arguments, size_t, cudaStream_t stream) {
  return InContext([&](Gpu& gpu, int device) {
    if (grid.x == 0 || grid.y - 1 >= 65535 || grid.z - 1 >= 65535 ||
        std::uint64_t{block.x} * block.y * block.z - 1 >= 1024) {
      return Status{cudaErrorInvalidConfiguration};
    }
    if (!gpu.kernel_hook) return gpu.Launch(device, stream, {}, nullptr);
    return gpu.kernel_hook({NameOf(stub),
                            {grid.x, grid.y, grid.z},
                            {block.x, block.y, block.z},
                            arguments,
                            device,
                            stream});
  });
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->ptxVersion = attributes->binaryVersion = 90;
  return standin::Ignored();
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* blocks, const void*, int threads, size_t, unsigned) {
  *blocks = 2048 / std::max(threads, 64);
  return standin::Ignored();
}

STANDIN_PER_THREAD(cudaStreamGetId, _ptsz,
                   (cudaStream_t s, unsigned long long* id), (Own(s), id))
STANDIN_PER_THREAD(cudaStreamGetDevice, _ptsz, (cudaStream_t s, int* device),
                   (Own(s), device))
STANDIN_PER_THREAD(cudaStreamQuery, _ptsz, (cudaStream_t s), (Own(s)))
STANDIN_PER_THREAD(cudaStreamSynchronize, _ptsz, (cudaStream_t s), (Own(s)))
STANDIN_PER_THREAD(cudaStreamWaitEvent, _ptsz,
                   (cudaStream_t s, cudaEvent_t e, unsigned flags),
                   (Own(s), e, flags))
STANDIN_PER_THREAD(cudaEventRecord, _ptsz, (cudaEvent_t e, cudaStream_t s),
                   (e, Own(s)))
STANDIN_PER_THREAD(cudaStreamBeginCapture, _ptsz,
                   (cudaStream_t s, cudaStreamCaptureMode mode), (Own(s), mode))
STANDIN_PER_THREAD(cudaStreamEndCapture, _ptsz,
                   (cudaStream_t s, cudaGraph_t* graph), (Own(s), graph))
STANDIN_PER_THREAD(cudaStreamIsCapturing, _ptsz,
                   (cudaStream_t s, cudaStreamCaptureStatus* state),
                   (Own(s), state))
STANDIN_PER_THREAD(cudaGraphLaunch, _ptsz, (cudaGraphExec_t g, cudaStream_t s),
                   (g, Own(s)))
STANDIN_PER_THREAD(cudaLaunchHostFunc, _ptsz,
                   (cudaStream_t s, cudaHostFn_t f, void* data),
                   (Own(s), f, data))
STANDIN_PER_THREAD(cudaLaunchKernel, _ptsz,
                   (const void* f, dim3 grid, dim3 block, void** arguments,
                    size_t shared, cudaStream_t s),
                   (f, grid, block, arguments, shared, Own(s)))

// What nvcc's generated code calls. A kernel's handle is its host stub.
void** __cudaRegisterFatBinary(void*) {
  static void* module = nullptr;
  return &module;
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int,
                       int) {}
void __cudaRegisterFunction(void**, const char* stub, char*, const char* name,
                            int, uint3*, uint3*, dim3*, dim3*, int*) {
  const std::lock_guard lock(Names().mutex);
  Names().by_stub[stub] = name;
}
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block,
                                       size_t* shared_bytes,
                                       cudaStream_t* stream) {
  if (configurations.empty()) return cudaErrorMissingConfiguration;
  const Configuration& last = configurations.back();
  *grid = last.grid;
  *block = last.block;
  *shared_bytes = last.shared_bytes;
  *stream = last.stream;
  configurations.pop_back();
  return cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return cudaSuccess;
}
[[gnu::alias(
    "cudaLaunchKernel")]] decltype(cudaLaunchKernel) __cudaLaunchKernel;
[[gnu::alias("cudaLaunchKernel_ptsz")]] decltype(cudaLaunchKernel)
    __cudaLaunchKernel_ptsz;

}  // extern "C"
