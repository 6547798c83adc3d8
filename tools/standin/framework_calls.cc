// The rest of the runtime calls that PyTorch imports. CUDA's headers are left
// out, so that a function need declare only the parameters that it reads, which
// C's calling convention allows.
#include <cstddef>
#include <cstdio>

#include "cucache/types.h"

using cucache::Status;

#define FRAMEWORK_CALL(name, status) \
  Status name() { return Status::status; }

extern "C" {

Status cudaEventRecord(void* event, void* stream);
Status cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* blocks, const void* kernel, int threads, std::size_t shared_bytes,
    unsigned flags);

Status cudaEventRecordWithFlags(void* event, void* stream, unsigned flags) {
  return flags == 0 ? cudaEventRecord(event, stream) : Status::kNotSupported;
}

Status cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks,
                                                     const void* kernel,
                                                     int threads,
                                                     std::size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
      blocks, kernel, threads, shared_bytes, 0);
}

Status cudaStreamGetPriority(void*, int* priority) {
  *priority = 0;
  return Status::kSuccess;
}

Status cudaDeviceGetPCIBusId(char* text, int size, int device) {
  std::snprintf(text, size, "0000:%02x:00.0", device);
  return Status::kSuccess;
}

// A graph's nodes are not exposed. PyTorch counts them only to warn of an empty
// graph, so each graph passes for a single node.
Status cudaGraphGetNodes(void*, void** nodes, std::size_t* count) {
  *count = 1;
  return nodes == nullptr ? Status::kSuccess : Status::kNotSupported;
}

// These have nothing to simulate.
FRAMEWORK_CALL(cudaFuncSetAttribute, kSuccess)
FRAMEWORK_CALL(cudaKernelSetAttributeForDevice, kSuccess)
FRAMEWORK_CALL(cudaProfilerStart, kSuccess)
FRAMEWORK_CALL(cudaProfilerStop, kSuccess)

// These are here only so that PyTorch loads.
FRAMEWORK_CALL(cudaDeviceGetGraphMemAttribute, kNotSupported)
FRAMEWORK_CALL(cudaDeviceSetGraphMemAttribute, kNotSupported)
FRAMEWORK_CALL(cudaGetSymbolAddress, kNotSupported)
FRAMEWORK_CALL(cudaGraphAddNode, kNotSupported)
FRAMEWORK_CALL(cudaGraphConditionalHandleCreate, kNotSupported)
FRAMEWORK_CALL(cudaGraphDebugDotPrint, kNotSupported)
FRAMEWORK_CALL(cudaHostRegister, kNotSupported)
FRAMEWORK_CALL(cudaHostUnregister, kNotSupported)
FRAMEWORK_CALL(cudaLaunchCooperativeKernel, kNotSupported)
FRAMEWORK_CALL(cudaLibraryGetGlobal, kNotSupported)
FRAMEWORK_CALL(cudaLibraryGetKernel, kNotSupported)
FRAMEWORK_CALL(cudaLibraryGetKernelCount, kNotSupported)
FRAMEWORK_CALL(cudaLibraryGetManaged, kNotSupported)
FRAMEWORK_CALL(cudaLibraryGetUnifiedFunction, kNotSupported)
FRAMEWORK_CALL(cudaLibraryLoadData, kNotSupported)
FRAMEWORK_CALL(cudaLibraryLoadFromFile, kNotSupported)
FRAMEWORK_CALL(cudaLibraryUnload, kNotSupported)
FRAMEWORK_CALL(cudaMemcpyToSymbol, kNotSupported)
FRAMEWORK_CALL(cudaStreamAddCallback, kNotSupported)
FRAMEWORK_CALL(cudaStreamBeginCaptureToGraph, kNotSupported)
FRAMEWORK_CALL(cudaStreamUpdateCaptureDependencies, kNotSupported)

}  // extern "C"
