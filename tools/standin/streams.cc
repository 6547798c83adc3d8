// Streams and events.
#include "tools/standin/graphs.h"

namespace standin {
namespace {

// Work runs only when it is waited for, but a thread that does nothing except
// ask about it is waiting too.
bool HasPolledLong(const Gpu& gpu, const void* handle) {
  constexpr std::uint64_t kPatience = 100000;
  static constinit thread_local const void* polled = nullptr;
  static constinit thread_local std::uint64_t calls_then = 0;
  static constinit thread_local std::uint64_t polls = 0;
  std::uint64_t calls = 0;
  for (const auto& count : gpu.thread().calls) calls += count;
  const bool again = polled == handle && calls == calls_then + 1;
  polls = again ? polls + 1 : 0;
  polled = handle;
  calls_then = calls;
  return polls >= kPatience;
}

// With a flag for it, a capture records or waits for an event outside the
// graph.
cudaError_t CaptureEvent(cudaGraphNodeType type, cudaEvent_t event,
                         cudaStream_t handle) {
  return Locked([&](sim::Machine& m, int device) {
    sim::Stream* stream = m.streams.Find(handle, device, m.calls.thread());
    return stream != nullptr ? m.streams.Insert(*stream, EventNode(type, event))
                             : Status::kInvalidHandle;
  });
}

bool IsCapturing(cudaStream_t stream) {
  cudaStreamCaptureStatus state = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream, &state);
  return state != cudaStreamCaptureStatusNone;
}

}  // namespace
}  // namespace standin

using standin::Call;
using standin::Failed;
using standin::Gpu;
using standin::Ignored;
using standin::InContext;
using standin::Status;
using standin::Unsafe;
namespace sim = standin::sim;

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
cudaError_t cudaStreamGetFlags(cudaStream_t handle, unsigned* flags) {
  return standin::Locked([&](sim::Machine& m, int device) {
    const sim::Stream* stream =
        m.streams.Find(handle, device, m.calls.thread());
    if (stream == nullptr) return Status::kInvalidHandle;
    *flags = stream->kind == sim::StreamKind::kNonBlocking
                 ? cudaStreamNonBlocking
                 : 0;
    return Status::kSuccess;
  });
}
cudaError_t cudaStreamGetPriority(cudaStream_t, int* priority) {
  *priority = 0;
  return cudaSuccess;
}
// Each attribute is a hint about caches or scheduling.
cudaError_t cudaStreamSetAttribute(cudaStream_t, cudaStreamAttrID,
                                   const cudaStreamAttrValue*) {
  return Ignored();
}
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return Unsafe([&](Gpu& gpu, int device) {
    const Status status = gpu.QueryStream(device, stream);
    return status == Status::kNotReady && standin::HasPolledLong(gpu, stream)
               ? gpu.SynchronizeStream(device, stream)
               : status;
  });
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Unsafe([&](Gpu& gpu, int device) {
    return gpu.SynchronizeStream(device, stream);
  });
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event,
                                unsigned flags) {
  if (standin::Instant(Call::kWaitEvent)) return cudaSuccess;
  if (flags == cudaEventWaitExternal && standin::IsCapturing(stream)) {
    return standin::CaptureEvent(cudaGraphNodeTypeWaitEvent, event, stream);
  }
  return InContext([=](Gpu& gpu, int device) {
    return gpu.WaitEvent(device, stream, event);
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
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream,
                                     unsigned flags) {
  return flags == cudaEventRecordExternal && standin::IsCapturing(stream)
             ? standin::CaptureEvent(cudaGraphNodeTypeEventRecord, event,
                                     stream)
             : cudaEventRecord(event, stream);
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (standin::Instant(Call::kQueryEvent)) return cudaSuccess;
  return Unsafe([=](Gpu& gpu, int device) {
    const Status status = gpu.QueryEvent(device, event);
    return status == Status::kNotReady && standin::HasPolledLong(gpu, event)
               ? gpu.SynchronizeEvent(device, event)
               : status;
  });
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return Unsafe([&](Gpu& gpu, int device) {
    return gpu.SynchronizeEvent(device, event);
  });
}
// Simulated work takes no time, so every interval is a nominal millisecond.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start,
                                 cudaEvent_t end) {
  return standin::Locked([&](sim::Machine& m, int) {
    for (cudaEvent_t handle : {start, end}) {
      if (!m.options.checked) break;
      const sim::Event* event = m.streams.Find(handle);
      if (event == nullptr || !event->recorded ||
          (event->flags & cudaEventDisableTiming) != 0) {
        return Status::kInvalidHandle;
      }
      const Status status = m.streams.Await(*event, false);
      if (Failed(status)) return status;
    }
    *milliseconds = 1;
    return Status::kSuccess;
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function,
                               void* data) {
  return InContext([&](Gpu& gpu, int device) {
    return gpu.Launch(device, stream, {}, [=] { function(data); });
  });
}
// Its callers mostly wait for it by other means than CUDA's, so it runs now. It
// cannot be captured.
cudaError_t cudaStreamAddCallback(cudaStream_t stream,
                                  cudaStreamCallback_t callback, void* data,
                                  unsigned) {
  const cudaError_t error = InContext([&](Gpu& gpu, int device) {
    return gpu.SynchronizeStream(device, stream);
  });
  if (error == cudaSuccess) callback(stream, cudaSuccess, data);
  return error;
}

}  // extern "C"
