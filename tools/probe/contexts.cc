// What creates a context, what a reset leaves, what reveals a peer, and how
// green contexts differ.
#include "tools/probe/probe.h"

namespace probe {
namespace {

void Creation() {
  const auto active = [state = DRIVER(cuDevicePrimaryCtxGetState)] {
    unsigned flags = 0;
    int result = 0;
    Must(state(0, &flags, &result));
    return result;
  };
  Print("entry_point_creates_context", active());
  int device = 0;
  Must(cudaGetDevice(&device));
  Print("get_device_creates_context", active());
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  Must(cudaThreadExchangeStreamCaptureMode(&mode));
  Print("exchange_capture_mode_creates_context", active());
}

void Reset() {
  const auto context_id = [] {
    Must(cudaFree(nullptr));
    unsigned long long id = 0;
    Must(DRIVER(cuCtxGetId)(nullptr, &id));
    return id;
  };
  const auto context = context_id();
  const auto legacy = IdOf(cudaStreamLegacy);
  const Mapping mapping = Mapping::Whole();
  Must(cudaDeviceReset());
  Print("reset_changes_context_id", context_id() != context);
  Print("reset_changes_legacy_stream_id", IdOf(cudaStreamLegacy) != legacy);
  Print("mapping_survives_reset",
        cudaMemset(reinterpret_cast<void*>(mapping.at), 0, 1) == cudaSuccess &&
            cudaDeviceSynchronize() == cudaSuccess);
}

// Whether a peer can be told by what CUDA says of a pointer.
void Peers() {
  int count = 0;
  int possible = 0;
  Must(cudaGetDeviceCount(&count));
  if (count > 1) Must(cudaDeviceCanAccessPeer(&possible, 1, 0));
  Print("peer_possible", possible);
  if (possible == 0) return;
  const auto ask = [block = reinterpret_cast<CUdeviceptr>(NewMemory(kPage))] {
    CUdeviceptr alias = 0;
    return DRIVER(cuPointerGetAttribute)(
        &alias, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, block);
  };
  Must(cudaSetDevice(1));
  Print("peer_pointer_before_access", ask());
  Must(cudaDeviceEnablePeerAccess(0, 0));
  Print("peer_pointer_after_access", ask());
}

#if CUDA_VERSION >= 12040
#define GREEN(name) DRIVER_SINCE(name, 12040)

CUcontext NewGreenContext() {
  CUdevResource all{};
  CUdevResource share{};
  unsigned shares = 1;
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  CUcontext context = nullptr;
  Must(GREEN(cuDeviceGetDevResource)(0, &all, CU_DEV_RESOURCE_TYPE_SM));
  Must(
      GREEN(cuDevSmResourceSplitByCount)(&share, &shares, &all, nullptr, 0, 8));
  Must(GREEN(cuDevResourceGenerateDesc)(&description, &share, 1));
  Must(GREEN(cuGreenCtxCreate)(&green, description, 0,
                               CU_GREEN_CTX_DEFAULT_STREAM));
  Must(GREEN(cuCtxFromGreenCtx)(&context, green));
  return context;
}

void GreenContexts() {
  cudaEvent_t event = NewEvent();
  const bool exist = FindEntryPoint("cuGreenCtxCreate", 12040) != nullptr;
  Print("green_contexts", exist);
  if (!exist) return;
  CUcontext primary = nullptr;
  Must(DRIVER(cuCtxGetCurrent)(&primary));
  const auto in_green = [primary, green = NewGreenContext()](const auto& call) {
    Must(DRIVER(cuCtxSetCurrent)(green));
    call();
    Must(DRIVER(cuCtxSetCurrent)(primary));
  };

  cudaStream_t stream = nullptr;
  in_green([&] {
    stream = NewStream();
    CUgreenCtx found = nullptr;
    Must(GREEN(cuStreamGetGreenCtx)(CU_STREAM_LEGACY, &found));
    Print("green_is_named_by_legacy_stream", found != nullptr);
    Print("green_per_thread_record",
          cudaEventRecord(event, cudaStreamPerThread));
    Print("green_legacy_record", cudaEventRecord(event, cudaStreamLegacy));
  });
  Print("green_stream_takes_primary_event", cudaEventRecord(event, stream));
  Covers("primary_device_sync_covers_green", On(stream), cudaDeviceSynchronize);
  Covers("green_device_sync_covers_primary", On(NewStream()), [&] {
    int error = 0;
    in_green([&] { error = cudaDeviceSynchronize(); });
    return error;
  });
  Covers(
      "primary_legacy_covers_green_legacy",
      [&](cudaHostFn_t work, void* data) {
        in_green([&] { On(cudaStreamLegacy)(work, data); });
      },
      [] { return cudaStreamSynchronize(cudaStreamLegacy); });
}
#else
void GreenContexts() { Print("green_contexts", false); }
#endif

}  // namespace

void AskAboutContexts() {
  Isolated("contexts", Creation);
  Isolated("reset", Reset);
  Isolated("peer", Peers);
  Isolated("green", GreenContexts);
}

}  // namespace probe
