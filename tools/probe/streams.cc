// How streams are told apart, and which waits cover which work.
#include <thread>

#include "tools/probe/probe.h"

namespace probe {
namespace {

void StreamIds() {
  const auto own = IdOf(cudaStreamPerThread);
  unsigned long long other = own;
  std::thread([&] { cudaStreamGetId(cudaStreamPerThread, &other); }).join();
  Print("per_thread_id_differs_by_thread", own != other);
  cudaStream_t first = NewStream();
  Must(cudaStreamDestroy(first));
  Print("stream_handle_is_reissued", NewStream() == first);
  int devices = 0;
  Must(cudaGetDeviceCount(&devices));
  if (devices < 2) return;
  Must(cudaSetDevice(1));
  Print("per_thread_id_differs_by_device", IdOf(cudaStreamPerThread) != own);
}

void Waits() {
  const Queue exited = [](cudaHostFn_t work, void* data) {
    std::thread(cudaLaunchHostFunc, cudaStreamPerThread, work, data).join();
  };
  cudaEvent_t event = NewEvent();
  const auto event_on = [event](cudaStream_t stream) {
    return [=] {
      Must(cudaEventRecord(event, stream));
      return cudaEventSynchronize(event);
    };
  };
  Covers("legacy_event_covers_exited_thread", exited,
         event_on(cudaStreamLegacy));
  Covers("legacy_sync_covers_per_thread", On(cudaStreamPerThread),
         [] { return cudaStreamSynchronize(cudaStreamLegacy); });
  Covers("per_thread_sync_covers_legacy", On(cudaStreamLegacy),
         [] { return cudaStreamSynchronize(cudaStreamPerThread); });
  Covers("per_thread_event_covers_legacy", On(cudaStreamLegacy),
         event_on(cudaStreamPerThread));

  char* block = NewMemory(kPage);
  Covers("free_waits", On(NewStream()), [&] { return cudaFree(block); });
  void* pinned = nullptr;
  Must(cudaMallocHost(&pinned, kPage));
  Covers("free_host_waits", On(NewStream()),
         [&] { return cudaFreeHost(pinned); });
  Covers("malloc_waits", On(NewStream()),
         [&] { return cudaMalloc(&pinned, kPage); });
  const Mapping mapping = Mapping::Whole();
  Covers("mapping_an_alias_waits", On(NewStream()),
         [&] { return mapping.Alias().at == 0; });
  Covers("unmap_waits", On(NewStream()), [&] { return mapping.Unmap(); });
}

}  // namespace

void AskAboutStreams() {
  Isolated("stream_ids", StreamIds);
  Isolated("waits", Waits);
}

}  // namespace probe
