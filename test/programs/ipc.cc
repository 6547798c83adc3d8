// A producer shares its buffers with a consumer in another process, which reads
// them and writes an answer.
#include <sys/wait.h>
#include <unistd.h>

#include "test/programs/common.h"

namespace {

constexpr int kBuffers = 4;
constexpr size_t kSizes[kBuffers] = {1000, 1000, 64 << 10, 5 * kMiB};

struct Offer {
  cudaIpcMemHandle_t buffers[kBuffers];
  cudaIpcEventHandle_t filled;
};

void Consume(int channel) {
  Offer offer{};
  REQUIRE(read(channel, &offer, sizeof(offer)) == sizeof(offer));
  cudaEvent_t filled = nullptr;
  CUDA(cudaIpcOpenEventHandle(&filled, offer.filled));
  CUDA(cudaEventSynchronize(filled));
  for (int i = 0; i < kBuffers; ++i) {
    void* buffer = nullptr;
    CUDA(cudaIpcOpenMemHandle(&buffer, offer.buffers[i],
                              cudaIpcMemLazyEnablePeerAccess));
    ExpectByte("received", static_cast<char*>(buffer) + kSizes[i] - 1, 1 + i);
    Fill(buffer, 11 + i, kSizes[i]);
    CUDA(cudaIpcCloseMemHandle(buffer));
  }
  CUDA(cudaFree(NewBlock(kMiB)));
}

}  // namespace

int main() {
  int channel[2];
  REQUIRE(pipe(channel) == 0);
  const pid_t consumer = fork();
  if (consumer == 0) {
    close(channel[1]);
    Consume(channel[0]);
    return 0;
  }

  Clutter();
  Offer offer{};
  char* buffers[kBuffers];
  cudaStream_t stream = NewStream();
  for (int i = 0; i < kBuffers; ++i) {
    buffers[i] = NewBlock(kSizes[i]);
    CUDA(cudaIpcGetMemHandle(&offer.buffers[i], buffers[i]));
    CUDA(cudaMemsetAsync(buffers[i], 1 + i, kSizes[i], stream));
  }
  cudaEvent_t filled = nullptr;
  CUDA(cudaEventCreateWithFlags(
      &filled, cudaEventInterprocess | cudaEventDisableTiming));
  CUDA(cudaIpcGetEventHandle(&offer.filled, filled));
  CUDA(cudaEventRecord(filled, stream));
  REQUIRE(write(channel[1], &offer, sizeof(offer)) == sizeof(offer));
  int status = 0;
  REQUIRE(waitpid(consumer, &status, 0) == consumer && status == 0);
  for (int i = 0; i < kBuffers; ++i) {
    ExpectByte("answered", buffers[i], 11 + i);
    CUDA(cudaFree(buffers[i]));
  }
}
