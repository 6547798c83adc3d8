#include "driver/cuda/mapping_demands.h"

#include "driver/cuda/runtime.h"

namespace cucache::detail::cuda {

CUresult GetAttribute(int device, CUdevice_attribute attribute, int* value) {
  const EntryPoints& api = Runtime::api();
  CUdevice handle = 0;
  const CUresult result = api.device_get(&handle, device);
  return result == CUDA_SUCCESS ? api.device_attribute(value, attribute, handle)
                                : result;
}

CUmemAllocationProp MappingDemands::ChunkOn(int device) const {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  int rdma = 0;
  if (!Of(device).rdma) {
    GetAttribute(device,
                 CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
                 &rdma);
  }
  properties.allocFlags.gpuDirectRDMACapable = rdma != 0 ? 1 : 0;
  return properties;
}

Status MappingDemands::ListUsers(int device,
                                 std::vector<CUmemAccessDesc>* users) const {
  for (int user = 0; user < Runtime::devices(); ++user) {
    int allowed = 1;
    if (user != device) {
      if (Of(device).idle_peers && !Runtime::HasContext(user)) continue;
      const Status status =
          ToStatus(cudaDeviceCanAccessPeer(&allowed, user, device));
      if (status != Status::kSuccess) return status;
    }
    if (allowed == 0) continue;
    users->push_back({{CU_MEM_LOCATION_TYPE_DEVICE, user},
                      CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  }
  return Status::kSuccess;
}

const char* MappingDemands::Lower(int device, Status refusal) {
  if (refusal != ToStatus(CUDA_ERROR_TOO_MANY_PEERS) &&
      ChunkOn(device).allocFlags.gpuDirectRDMACapable != 0) {
    Of(device).rdma = true;
    return "network cards cannot register the memory";
  }
  if (Runtime::devices() > 1 && !Of(device).idle_peers.exchange(true)) {
    return "the memory is open only to devices that were in use when it was "
           "mapped";
  }
  return nullptr;
}

}  // namespace cucache::detail::cuda
