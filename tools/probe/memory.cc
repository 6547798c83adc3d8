// Sizes, alignments and copies, and memory that is mapped at several addresses.
#include <cstdint>
#include <vector>

#include "tools/probe/probe.h"

namespace probe {
namespace {

void Sizes() {
  const auto offset = [](const void* p, std::size_t unit) {
    return reinterpret_cast<std::uintptr_t>(p) % unit;
  };
  void* p = nullptr;
  std::size_t pitch = 0;
  Must(cudaMallocPitch(&p, &pitch, 1, 2));
  Print("pitch_of_1_byte", pitch);
  Must(cudaMallocPitch(&p, &pitch, 1025, 2));
  Print("pitch_of_1025_bytes", pitch);
  Print("pitched_address_mod_512", offset(p, 512));
  Print("small_address_mod_256", offset(NewMemory(1), 256));
  Print("small_address_mod_512", offset(NewMemory(1), 512));
  char* large = NewMemory(kPage);
  Print("large_address_mod_2MiB", offset(large, kPage));
  Print("malloc_0", cudaMalloc(&p, 0));
  Print("malloc_0_is_null", p == nullptr);
  Print("malloc_pitch_0", cudaMallocPitch(&p, &pitch, 0, 2));
  Print("malloc_host_0", cudaMallocHost(&p, 0));
  Print("malloc_managed_0", cudaMallocManaged(&p, 0, cudaMemAttachGlobal));
  char host[64] = {};
  const auto copy = [&](size_t to_pitch, size_t width, size_t height) {
    return cudaMemcpy2D(large, to_pitch, host, 16, width, height,
                        cudaMemcpyHostToDevice);
  };
  Print("copy_2d_wider_than_pitch", copy(8, 16, 2));
  Print("copy_2d_huge_pitch", copy(std::size_t{1} << 31, 16, 1));
  Print("copy_2d_no_width", copy(16, 0, 2));
  Print("copy_2d_no_height", copy(16, 16, 0));
  Print("copy_past_end",
        cudaMemcpy(large + kPage - 1, host, 2, cudaMemcpyHostToDevice));
  const CUmemAllocationProp properties = DeviceMemory();
  Must(DRIVER(cuMemGetAllocationGranularity)(&pitch, &properties,
                                             CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  Print("granularity", pitch);
}

// The value, or minus the error.
int FirstByte(const char* address) {
  unsigned char value = 0;
  const int error = cudaMemcpy(&value, address, 1, cudaMemcpyDeviceToHost);
  return error == 0 ? value : -error;
}

void Aliases() {
  constexpr std::size_t kChunk = 64 * kMiB;
  const auto free_bytes = [] {
    std::size_t bytes = 0;
    std::size_t total = 0;
    Must(cudaMemGetInfo(&bytes, &total));
    return static_cast<std::ptrdiff_t>(bytes);
  };
  // Rounded, since page tables and other processes take memory too.
  const auto chunks_held = [&, before = free_bytes()] {
    constexpr std::ptrdiff_t kUnit = kChunk;
    return (before - free_bytes() + kUnit / 2) / kUnit;
  };
  Mapping memory{kChunk};
  Must(memory.Create());
  const Mapping first = memory.Alias();
  const Mapping second = memory.Alias();
  Print("alias_chunks_held_for_two_addresses", chunks_held());
  Must(cudaMemset(first.data(), 42, 256));
  Print("alias_reads_what_the_other_wrote", FirstByte(second.data()) == 42);
  Must(first.Unmap());
  Must(memory.Release());
  Print("alias_outlives_other_and_handle", FirstByte(second.data()) == 42);
  Print("alias_chunks_held_while_mapped", chunks_held());
  Must(second.Unmap());
  Print("alias_chunks_held_once_unmapped", chunks_held());
}

// A view whose first chunk is also its last, as stitching can make.
void View() {
  const Mapping ends = Mapping::Whole();
  const Mapping middle = Mapping::Whole();
  Mapping view{3 * kPage};
  Must(view.Reserve());
  Must(Mapping{kPage, view.at, ends.handle}.Map());
  Must(Mapping{kPage, view.at + kPage, middle.handle}.Map());
  Print("view_maps_a_chunk_twice",
        Mapping{kPage, view.at + 2 * kPage, ends.handle}.Map());
  Print("view_takes_one_grant", view.Grant());
  Print("view_takes_one_fill", cudaMemset(view.data() + kMiB, 7, 2 * kPage));
  Print("view_fill_reaches_each_chunk",
        FirstByte(ends.data()) == 7 && FirstByte(middle.data()) == 7);
  Print("view_takes_one_copy", cudaMemcpy(NewMemory(kPage), view.data() + kMiB,
                                          kPage, cudaMemcpyDeviceToDevice));
  Must(cudaDeviceSynchronize());
  Print("view_takes_one_unmap", view.Unmap());

  Mapping wide{2 * kPage};
  Must(wide.Create());
  Print("map_at_an_offset",
        DRIVER(cuMemMap)(view.at, kPage, kPage, wide.handle, 0));
}

void NetworkCards() {
  int allowed = 0;
  Must(cudaFree(nullptr));
  Must(DRIVER(cuDeviceGetAttribute)(
      &allowed, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
      0));
  Print("rdma_allowed", allowed);
  CUmemAllocationProp properties = DeviceMemory();
  properties.allocFlags.gpuDirectRDMACapable = allowed;
  CUmemGenericAllocationHandle handle = 0;
  Print("rdma_create", DRIVER(cuMemCreate)(&handle, kPage, &properties, 0));
}

// What some machines refuse, and cucache then does without.
void Refusals() {
  int devices = 0;
  int rdma = 0;
  Must(cudaGetDeviceCount(&devices));
  Must(cudaFree(nullptr));
  Must(DRIVER(cuDeviceGetAttribute)(
      &rdma, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 0));
  CUmemAllocationProp properties = DeviceMemory();
  properties.allocFlags.gpuDirectRDMACapable = rdma;
  Mapping chunk;
  Must(chunk.Reserve());
  Must(DRIVER(cuMemCreate)(&chunk.handle, kPage, &properties, 0));
  Must(chunk.Map());
  Print("grant_of_an_rdma_chunk", chunk.Grant());

  std::vector<CUmemAccessDesc> users;
  for (int user = 0; user < devices; ++user) {
    int peer = 1;
    if (user != 0) Must(cudaDeviceCanAccessPeer(&peer, user, 0));
    if (peer != 0) {
      users.push_back({{CU_MEM_LOCATION_TYPE_DEVICE, user},
                       CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
      continue;
    }
    Must(cudaSetDevice(user));
    char* there = NewMemory(kPage);
    Print("plain_copy_of_mapped_to_a_stranger",
          cudaMemcpyAsync(there, chunk.data(), kPage, cudaMemcpyDefault,
                          nullptr));
    Print("peer_copy_of_mapped_to_a_stranger",
          cudaMemcpyPeerAsync(there, user, chunk.data(), 0, kPage, nullptr));
    Must(cudaSetDevice(0));
  }
  Print("grant_to_every_peer",
        DRIVER(cuMemSetAccess)(chunk.at, kPage, users.data(), users.size()));
}

// Which call says that the device is full, and by which code.
void FullDevice() {
  std::size_t available = 0;
  std::size_t total = 0;
  Must(cudaMemGetInfo(&available, &total));
  const std::size_t step = (total / 8 / kPage + 1) * kPage;
  // Twice the device, in case the driver pages to the host instead.
  for (int i = 0; i < 16; ++i) {
    Mapping memory{step};
    Must(memory.Reserve());
    if (const int code = memory.Create()) {
      return Print("full_device_refuses_create", code);
    }
    if (const int code = memory.Map())
      return Print("full_device_refuses_map", code);
    if (const int code = memory.Grant())
      return Print("full_device_refuses_grant", code);
  }
  Print("full_device_refuses_nothing", 1);
}

}  // namespace

void AskAboutMemory() {
  Isolated("sizes", Sizes);
  Isolated("aliases", Aliases);
  Isolated("view", View);
  Isolated("rdma", NetworkCards);
  Isolated("refusals", Refusals);
  Isolated("full", FullDevice);
}

}  // namespace probe
