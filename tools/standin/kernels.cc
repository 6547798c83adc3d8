// What nvcc's generated code calls, and a module's kernels and variables. A
// kernel's handle is its host stub, and a variable's is its shadow on the host.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <vector>

#include "tools/standin/runtime.h"

namespace standin {
namespace {

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
};
thread_local std::vector<Configuration> configurations;

struct Variable {
  size_t bytes = 0;
  void* managed = nullptr;  // If so, all devices share it.
  std::map<int, std::vector<char>> by_device{};
};

// Modules register before main, in any order, and are never forgotten.
struct Modules {
  std::mutex mutex;
  std::map<const void*, const char*> kernel_names;
  std::map<const void*, Variable> variables;
};
Modules& Registered() {
  static auto& modules = *new Modules;
  return modules;
}

const char* NameOf(const void* stub) {
  const std::lock_guard lock(Registered().mutex);
  const auto found = Registered().kernel_names.find(stub);
  return found == Registered().kernel_names.end() ? "" : found->second;
}

// A variable starts as zeros, since its initial value is in the device's code.
cudaError_t FindVariable(const void* symbol, char** start, size_t* bytes) {
  return Locked([&](sim::Machine& m, int device) {
    const std::lock_guard lock(Registered().mutex);
    const auto found = Registered().variables.find(symbol);
    if (found == Registered().variables.end()) {
      return Status{cudaErrorInvalidSymbol};
    }
    Variable& variable = found->second;
    *bytes = variable.bytes;
    *start = static_cast<char*>(variable.managed);
    if (*start == nullptr) {
      *start =
          variable.by_device.try_emplace(device, *bytes).first->second.data();
    }
    m.memory.Adopt(
        device, variable.managed ? MemoryKind::kManaged : MemoryKind::kDevice,
        *start, *bytes);
    return Status::kSuccess;
  });
}

// Runs `copy` on a part of a variable.
template <typename Copy>
cudaError_t WithPart(const void* symbol, size_t offset, size_t bytes,
                     Copy copy) {
  char* start = nullptr;
  size_t size = 0;
  if (const cudaError_t error = FindVariable(symbol, &start, &size))
    return error;
  return offset > size || bytes > size - offset ? Refuse(Status::kInvalidValue)
                                                : copy(start + offset);
}

}  // namespace
}  // namespace standin

using standin::Gpu;
using standin::Ignored;
using standin::Registered;
using standin::Status;
using standin::WithPart;

extern "C" {

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block,
                             void** arguments, size_t, cudaStream_t stream) {
  return standin::InContext([&](Gpu& gpu, int device) {
    if (grid.x == 0 || grid.y - 1 >= 65535 || grid.z - 1 >= 65535 ||
        std::uint64_t{block.x} * block.y * block.z - 1 >= 1024) {
      return Status{cudaErrorInvalidConfiguration};
    }
    if (!gpu.kernel_hook) return gpu.Launch(device, stream, {}, nullptr);
    return gpu.kernel_hook({standin::NameOf(stub),
                            {grid.x, grid.y, grid.z},
                            {block.x, block.y, block.z},
                            arguments,
                            device,
                            stream});
  });
}
[[gnu::alias(
    "cudaLaunchKernel")]] decltype(cudaLaunchKernel) __cudaLaunchKernel;
cudaError_t __cudaLaunchKernel_ptsz(const void* stub, dim3 grid, dim3 block,
                                    void** arguments, size_t shared_bytes,
                                    cudaStream_t stream) {
  return cudaLaunchKernel(stub, grid, block, arguments, shared_bytes,
                          standin::Own(stream));
}
cudaError_t cudaLaunchCooperativeKernel(const void* stub, dim3 grid, dim3 block,
                                        void** arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
  return cudaLaunchKernel(stub, grid, block, arguments, shared_bytes, stream);
}
// Its attributes only loosen the ordering between kernels of one stream.
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config,
                                const void* stub, void** arguments) {
  return cudaLaunchKernel(
      stub, config->gridDim, config->blockDim, arguments,
      config->dynamicSmemBytes,
      config->stream != nullptr ? config->stream : standin::implicit_stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->ptxVersion = attributes->binaryVersion = 90;
  return Ignored();
}
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) {
  return Ignored();
}
cudaError_t cudaFuncSetCacheConfig(const void*, cudaFuncCache) {
  return Ignored();
}
cudaError_t cudaFuncSetSharedMemConfig(const void*, cudaSharedMemConfig) {
  return Ignored();
}
#if CUDART_VERSION >= 12080
cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t, cudaFuncAttribute,
                                            int, int) {
  return Ignored();
}
#endif
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* blocks, const void*, int threads, size_t, unsigned) {
  *blocks = 2048 / std::max(threads, 64);
  return Ignored();
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks,
                                                          const void* stub,
                                                          int threads,
                                                          size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
      blocks, stub, threads, shared_bytes, 0);
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  return WithPart(symbol, 0, 0, [&](char* start) {
    *pointer = start;
    return cudaSuccess;
  });
}
cudaError_t cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  char* start = nullptr;
  return standin::FindVariable(symbol, &start, bytes);
}
cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from,
                               size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
  return WithPart(symbol, offset, bytes,
                  [&](char* to) { return cudaMemcpy(to, from, bytes, kind); });
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes,
                                 size_t offset, cudaMemcpyKind kind) {
  return WithPart(symbol, offset, bytes, [&](char* from) {
    return cudaMemcpy(to, from, bytes, kind);
  });
}
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from,
                                    size_t bytes, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t stream) {
  return WithPart(symbol, offset, bytes, [&](char* to) {
    return cudaMemcpyAsync(to, from, bytes, kind, stream);
  });
}
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol,
                                      size_t bytes, size_t offset,
                                      cudaMemcpyKind kind,
                                      cudaStream_t stream) {
  return WithPart(symbol, offset, bytes, [&](char* from) {
    return cudaMemcpyAsync(to, from, bytes, kind, stream);
  });
}

void** __cudaRegisterFatBinary(void*) {
  static void* module = nullptr;
  return &module;
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterVar(void**, char* shadow, char*, const char*, int,
                       size_t bytes, int, int) {
  const std::lock_guard lock(Registered().mutex);
  Registered().variables[shadow] = {.bytes = bytes};
}
void __cudaRegisterManagedVar(void**, void** shadow, char*, const char*, int,
                              size_t bytes, int, int) {
  const std::lock_guard lock(Registered().mutex);
  *shadow = std::calloc(1, bytes);
  Registered().variables[*shadow] = {.bytes = bytes, .managed = *shadow};
}
void __cudaRegisterFunction(void**, const char* stub, char*, const char* name,
                            int, uint3*, uint3*, dim3*, dim3*, int*) {
  const std::lock_guard lock(Registered().mutex);
  Registered().kernel_names[stub] = name;
}
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  standin::configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block,
                                       size_t* shared_bytes,
                                       cudaStream_t* stream) {
  if (standin::configurations.empty()) return cudaErrorMissingConfiguration;
  const standin::Configuration& last = standin::configurations.back();
  *grid = last.grid;
  *block = last.block;
  *shared_bytes = last.shared_bytes;
  *stream = last.stream;
  standin::configurations.pop_back();
  return cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return cudaSuccess;
}

}  // extern "C"
