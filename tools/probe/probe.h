// What the probes share. A probe asks CUDA a question that its documentation
// leaves open, and prints "name: value". An error is printed as its number.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <iostream>
#include <string>

// A driver function, which throws if there is none.
#define DRIVER(name) DRIVER_SINCE(name, 12000)
#define DRIVER_SINCE(name, version) \
  reinterpret_cast<decltype(&(name))>(probe::EntryPoint(#name, version))

namespace probe {

inline constexpr std::size_t kMiB = std::size_t{1} << 20;
inline constexpr std::size_t kPage = 2 * kMiB;

template <typename Value>
void Print(const std::string& name, const Value& value) {
  std::cout << name << ": " << value << std::endl;
}

// For set-up that has no reason to fail.
void Must(int error);

// Runs `ask` in a child. The parent never touches CUDA, so each probe starts
// afresh, and may crash or hang without harming the others.
void Isolated(const std::string& name, const std::function<void()>& ask);

void* FindEntryPoint(const char* name, int version);  // Null if there is none.
void* EntryPoint(const char* name, int version);

char* NewMemory(std::size_t bytes);
cudaStream_t NewStream(unsigned flags = cudaStreamNonBlocking);
cudaEvent_t NewEvent();
unsigned long long IdOf(cudaStream_t stream);

// Prints whether `wait` covers slow work that `queue` has put on some stream.
using Queue = std::function<void(cudaHostFn_t, void*)>;
Queue On(cudaStream_t stream);
void Covers(const char* name, const Queue& queue,
            const std::function<int()>& wait);

CUmemAllocationProp DeviceMemory();

// Memory taken through the virtual memory API, a step at a time.
struct Mapping {
  static Mapping Whole();
  // The same memory at a new address.
  Mapping Alias() const;

  int Reserve();
  int Create();
  int Map() const;
  int Grant() const;
  int Unmap() const;
  int Release() const;
  int FreeAddresses() const;
  char* data() const { return reinterpret_cast<char*>(at); }

  std::size_t bytes = kPage;
  CUdeviceptr at = 0;
  CUmemGenericAllocationHandle handle = 0;
};

// The groups of probes, each in the file of its name.
void AskAboutCapture();
void AskAboutContexts();
void AskAboutMemory();
void AskAboutStreams();
void AskAboutUserObjects();
// Prints the file that CUCACHE_SIM_PRICES names.
void MeasurePrices();

}  // namespace probe
