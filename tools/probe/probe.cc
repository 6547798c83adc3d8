#include "tools/probe/probe.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace probe {
namespace {

// Found once, so that a call's time or its effect on a capture is its own.
struct MappingCalls {
  decltype(&cuMemAddressReserve) reserve = DRIVER(cuMemAddressReserve);
  decltype(&cuMemCreate) create = DRIVER(cuMemCreate);
  decltype(&cuMemMap) map = DRIVER(cuMemMap);
  decltype(&cuMemSetAccess) grant = DRIVER(cuMemSetAccess);
  decltype(&cuMemUnmap) unmap = DRIVER(cuMemUnmap);
  decltype(&cuMemRelease) release = DRIVER(cuMemRelease);
  decltype(&cuMemAddressFree) free_addresses = DRIVER(cuMemAddressFree);
};

const MappingCalls& Calls() {
  static const MappingCalls calls;
  return calls;
}

}  // namespace

void Must(int error) {
  if (error != 0) throw std::runtime_error("error " + std::to_string(error));
}

void Isolated(const std::string& name, const std::function<void()>& ask) {
  constexpr unsigned kSecondsAllowed = 15;
  const pid_t child = fork();
  if (child == 0) {
    alarm(kSecondsAllowed);
    try {
      ask();
    } catch (const std::exception& error) {
      Print(name, std::string("could not run: ") + error.what());
    }
    _exit(0);
  }
  int status = -1;
  if (child > 0) waitpid(child, &status, 0);
  if (status != 0) Print(name, "could not run: it crashed or hung");
}

void* FindEntryPoint(const char* name, int version) {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion(name, &function, version, 0, &found);
#else
  static_cast<void>(version);
  cudaGetDriverEntryPoint(name, &function, 0, &found);
#endif
  return function;
}

void* EntryPoint(const char* name, int version) {
  if (void* function = FindEntryPoint(name, version)) return function;
  throw std::runtime_error(std::string("no ") + name);
}

char* NewMemory(std::size_t bytes) {
  void* pointer = nullptr;
  Must(cudaMalloc(&pointer, bytes));
  return static_cast<char*>(pointer);
}

cudaStream_t NewStream(unsigned flags) {
  cudaStream_t stream = nullptr;
  Must(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

cudaEvent_t NewEvent() {
  cudaEvent_t event = nullptr;
  Must(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return event;
}

unsigned long long IdOf(cudaStream_t stream) {
  unsigned long long id = 0;
  Must(cudaStreamGetId(stream, &id));
  return id;
}

Queue On(cudaStream_t stream) {
  return [=](cudaHostFn_t work, void* data) {
    Must(cudaLaunchHostFunc(stream, work, data));
  };
}

void Covers(const char* name, const Queue& queue,
            const std::function<int()>& wait) {
  static std::atomic<bool> done;
  done = false;
  queue(
      [](void*) {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        done = true;
      },
      nullptr);
  const int error = wait();
  Print(name, error == 0 ? done.load() : -error);
  Must(cudaDeviceSynchronize());
}

CUmemAllocationProp DeviceMemory() {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  return properties;
}

Mapping Mapping::Whole() {
  Mapping memory;
  Must(memory.Create());
  return memory.Alias();
}

Mapping Mapping::Alias() const {
  Mapping alias = *this;
  Must(alias.Reserve());
  Must(alias.Map());
  Must(alias.Grant());
  return alias;
}

int Mapping::Reserve() { return Calls().reserve(&at, bytes, 0, 0, 0); }
int Mapping::Create() {
  const CUmemAllocationProp properties = DeviceMemory();
  return Calls().create(&handle, bytes, &properties, 0);
}
int Mapping::Map() const { return Calls().map(at, bytes, 0, handle, 0); }
int Mapping::Grant() const {
  const CUmemAccessDesc access{DeviceMemory().location,
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return Calls().grant(at, bytes, &access, 1);
}
int Mapping::Unmap() const { return Calls().unmap(at, bytes); }
int Mapping::Release() const { return Calls().release(handle); }
int Mapping::FreeAddresses() const { return Calls().free_addresses(at, bytes); }

}  // namespace probe
