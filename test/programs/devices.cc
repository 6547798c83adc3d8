// Two devices exchange blocks, which are freed from the other one, and then one
// device is reset and used again.
#include "test/programs/common.h"

int main() {
  int devices = 0;
  CUDA(cudaGetDeviceCount(&devices));
  if (devices < 2) {
    std::puts("it needs two devices");
    return kSkipped;
  }
  for (int round = 0; round < 2; ++round) {
    char* blocks[2] = {};
    for (int device = 0; device < 2; ++device) {
      CUDA(cudaSetDevice(device));
      Clutter();
      blocks[device] = NewBlock(kMiB);
      Fill(blocks[device], 1 + device, kMiB);
      cudaPointerAttributes memory{};
      CUDA(cudaPointerGetAttributes(&memory, blocks[device]));
      REQUIRE(memory.device == device);
    }
    CUDA(cudaMemcpyPeer(blocks[1], 1, blocks[0], 0, kMiB / 2));
    ExpectByte("copied to the peer", blocks[1], 1);

    int peers = 0;
    CUDA(cudaDeviceCanAccessPeer(&peers, 1, 0));
    if (peers != 0) {
      CUDA(cudaDeviceEnablePeerAccess(0, 0));
      CUDA(cudaMemsetAsync(blocks[0], 5, kMiB, NewStream()));
      ExpectByte("written by the peer", blocks[0], 5);
      CUDA(cudaDeviceDisablePeerAccess(0));
    }
    CUDA(cudaFree(blocks[0]));
    int current = 0;
    CUDA(cudaGetDevice(&current));
    REQUIRE(current == 1);
    CUDA(cudaDeviceReset());
  }
}
