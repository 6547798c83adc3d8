// Which calls a graph capture forbids, and which of them ruin it.
#include <thread>

#include "tools/probe/probe.h"

namespace probe {
namespace {

// Who makes the calls, and in which capture mode.
struct Caller {
  const char* prefix;
  bool other_thread;
  cudaStreamCaptureMode mode;
};

// Prints each call's result, and then that of ending the capture.
void DuringCapture(const std::string& label, cudaStreamCaptureMode begun,
                   const Caller& caller) {
  char* block = NewMemory(kPage);
  void* pinned = nullptr;
  Must(cudaMallocHost(&pinned, kPage));
  cudaStream_t idle = NewStream();
  cudaStream_t stream = nullptr;
  cudaEvent_t event = NewEvent();
  cudaEvent_t unrecorded = NewEvent();
  Must(cudaEventRecord(event, idle));
  const Mapping whole = Mapping::Whole();
  Mapping bare;
  Mapping spare;
  for (Mapping* unmapped : {&bare, &spare}) {
    Must(unmapped->Reserve());
    Must(unmapped->Create());
  }
  void* p = nullptr;
  std::size_t bytes = 0;
  unsigned long long id = 0;
  int device = 0;
  cudaEvent_t made = nullptr;
  const std::pair<const char*, std::function<int()>> calls[] = {
      {"cudaStreamGetId", [&] { return cudaStreamGetId(stream, &id); }},
      {"cudaGetDevice", [&] { return cudaGetDevice(&device); }},
      {"cudaMalloc", [&] { return cudaMalloc(&p, kPage); }},
      {"cudaFree", [&] { return cudaFree(block); }},
      {"cudaHostAlloc", [&] { return cudaHostAlloc(&p, kPage, 0); }},
      {"cudaFreeHost", [&] { return cudaFreeHost(pinned); }},
      {"cudaEventCreate", [&] { return cudaEventCreate(&made); }},
      {"cudaEventQuery", [&] { return cudaEventQuery(event); }},
      {"cudaEventQuery_unrecorded", [&] { return cudaEventQuery(unrecorded); }},
      {"cudaEventSynchronize", [&] { return cudaEventSynchronize(event); }},
      {"cudaStreamSynchronize", [&] { return cudaStreamSynchronize(idle); }},
      {"cudaDeviceSynchronize", cudaDeviceSynchronize},
      {"cudaMemGetInfo", [&] { return cudaMemGetInfo(&bytes, &bytes); }},
      {"cuMemAddressReserve", [&] { return Mapping().Reserve(); }},
      {"cuMemCreate", [&] { return Mapping().Create(); }},
      {"cuMemMap", [&] { return bare.Map(); }},
      {"cuMemSetAccess", [&] { return whole.Grant(); }},
      {"cuMemUnmap", [&] { return whole.Unmap(); }},
      {"cuMemRelease", [&] { return spare.Release(); }},
      {"cuMemAddressFree", [&] { return spare.FreeAddresses(); }},
  };
  Must(cudaDeviceSynchronize());
  for (const auto& named : calls) {
    stream = NewStream();
    int result = 0;
    const auto call = [&] {
      cudaStreamCaptureMode mode = caller.mode;
      cudaThreadExchangeStreamCaptureMode(&mode);
      result = named.second();
      cudaThreadExchangeStreamCaptureMode(&mode);
    };
    const auto call_with_context = [&] {
      cudaSetDevice(0);
      call();
    };
    Must(cudaStreamBeginCapture(stream, begun));
    caller.other_thread ? std::thread(call_with_context).join() : call();
    cudaGraph_t graph = nullptr;
    const int end = cudaStreamEndCapture(stream, &graph);
    Print(label + "_" + named.first,
          std::to_string(result) + ", end " + std::to_string(end));
  }
}

void LegacyDuringCapture() {
  Must(cudaStreamBeginCapture(NewStream(0), cudaStreamCaptureModeGlobal));
  cudaStreamCaptureStatus status{};
  Print("legacy_is_capturing",
        cudaStreamIsCapturing(cudaStreamLegacy, &status));
  Print("legacy_is_capturing_last_error", cudaGetLastError());
  CUstreamCaptureStatus of_driver{};
  Print("legacy_is_capturing_in_driver",
        DRIVER(cuStreamIsCapturing)(CU_STREAM_LEGACY, &of_driver));
  Print("legacy_is_capturing_in_driver_last_error", cudaGetLastError());
}

}  // namespace

void AskAboutCapture() {
  const std::pair<const char*, cudaStreamCaptureMode> captures[] = {
      {"global_capture", cudaStreamCaptureModeGlobal},
      {"thread_local_capture", cudaStreamCaptureModeThreadLocal},
      {"relaxed_capture", cudaStreamCaptureModeRelaxed},
  };
  const Caller callers[] = {
      {"", false, cudaStreamCaptureModeGlobal},
      {"relaxed_thread_", false, cudaStreamCaptureModeRelaxed},
      {"other_thread_", true, cudaStreamCaptureModeGlobal},
      {"other_relaxed_thread_", true, cudaStreamCaptureModeRelaxed},
  };
  for (const Caller& caller : callers) {
    const std::string prefix = caller.prefix;
    Isolated(prefix + "capture", [&] {
      for (const auto& [name, mode] : captures) {
        DuringCapture(prefix + name, mode, caller);
      }
    });
  }
  Isolated("legacy_during_capture", LegacyDuringCapture);
}

}  // namespace probe
