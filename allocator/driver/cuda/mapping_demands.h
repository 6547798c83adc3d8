// What is asked of the driver for mapped memory. Some machines refuse part of
// it, and are then asked for less.
#pragma once

#include <cuda.h>

#include <array>
#include <atomic>
#include <vector>

#include "cucache/types.h"

namespace cucache::detail::cuda {

class MappingDemands {
 public:
  // A network card can register a mapping, as it can what cudaMalloc gives,
  // only if its chunks were created for that.
  CUmemAllocationProp ChunkOn(int device) const;
  // Lists `device` and its peers: enabling peer access does not open a mapping.
  Status ListUsers(int device, std::vector<CUmemAccessDesc>* users) const;
  // See Driver::LowerMappingDemands.
  const char* Lower(int device, Status refusal);

 private:
  struct Waived {
    std::atomic<bool> rdma{false};
    std::atomic<bool> idle_peers{false};
  };
  // Devices that share a slot share their waivers.
  Waived& Of(int device) const { return waived_[device % waived_.size()]; }

  mutable std::array<Waived, 64> waived_;
};

// Under WSL2, a full device gives CUDA_ERROR_NOT_READY.
inline CUresult FullIfNotReady(CUresult result) {
  return result == CUDA_ERROR_NOT_READY ? CUDA_ERROR_OUT_OF_MEMORY : result;
}

CUresult GetAttribute(int device, CUdevice_attribute attribute, int* value);

}  // namespace cucache::detail::cuda
