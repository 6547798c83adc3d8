// Asks CUDA the questions that its documentation leaves open, and prints
// "name: value" lines. An error is printed as its number. Names that begin with
// time_ describe the machine, and are not expected to match the
// simulator. With --device it only names the device.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <iostream>
#include <string>
#include <thread>

#include "tools/standin/standin.h"

namespace {

constexpr std::size_t kPage = 2 << 20;

template <typename Value>
void Print(const std::string& name, const Value& value) {
  std::cout << name << ": " << value << std::endl;
}

// For set-up that has no reason to fail.
void Must(int error) {
  if (error != 0) throw std::runtime_error("error " + std::to_string(error));
}

// The parent never touches CUDA, so each probe starts afresh, and may crash or
// hang without harming the others.
void Isolated(const std::string& name, const std::function<void()>& probe) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    try {
      probe();
    } catch (const std::exception& error) {
      Print(name, std::string("could not run: ") + error.what());
    }
    _exit(0);
  }
  int status = -1;
  if (child > 0) waitpid(child, &status, 0);
  if (status != 0) Print(name, "could not run: it crashed or hung");
}

#define DRIVER(name) reinterpret_cast<decltype(&(name))>(EntryPoint(#name))
void* EntryPoint(const char* name) {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
#if CUDART_VERSION >= 12050
  Must(cudaGetDriverEntryPointByVersion(name, &function, 12000, 0, &found));
#else
  Must(cudaGetDriverEntryPoint(name, &function, 0, &found));
#endif
  if (function == nullptr) throw std::runtime_error(std::string("no ") + name);
  return function;
}

char* NewMemory(std::size_t bytes) {
  void* pointer = nullptr;
  Must(cudaMalloc(&pointer, bytes));
  return static_cast<char*>(pointer);
}

cudaStream_t NewStream(unsigned flags = cudaStreamNonBlocking) {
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

CUmemAllocationProp DeviceMemory() {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  return properties;
}

// One page, taken through the virtual memory API a step at a time.
struct Mapping {
  int Reserve() { return DRIVER(cuMemAddressReserve)(&at, kPage, 0, 0, 0); }
  int Create() {
    const CUmemAllocationProp properties = DeviceMemory();
    return DRIVER(cuMemCreate)(&handle, kPage, &properties, 0);
  }
  int Map() const { return DRIVER(cuMemMap)(at, kPage, 0, handle, 0); }
  int Grant() const {
    const CUmemAccessDesc access{DeviceMemory().location,
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return DRIVER(cuMemSetAccess)(at, kPage, &access, 1);
  }
  int Unmap() const { return DRIVER(cuMemUnmap)(at, kPage); }
  static Mapping Whole() {
    Mapping mapping;
    Must(mapping.Reserve());
    Must(mapping.Create());
    Must(mapping.Map());
    Must(mapping.Grant());
    return mapping;
  }

  CUdeviceptr at = 0;
  CUmemGenericAllocationHandle handle = 0;
};

int NameDevice() {
  cudaDeviceProp properties{};
  const cudaError_t error = cudaGetDeviceProperties(&properties, 0);
  if (error != cudaSuccess) {
    std::cout << cudaGetErrorString(error) << " (CUDA error " << error << ")\n";
    return 1;
  }
  int count = 0;
  int version = 0;
  cudaGetDeviceCount(&count);
  cudaDriverGetVersion(&version);
  std::cout << count << " x " << properties.name << ", "
            << (properties.totalGlobalMem >> 20) << " MiB, driver API "
            << version << (standin::Present() ? ", stand-in\n" : "\n");
  return 0;
}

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

// Prints each call's result, and then that of ending the capture.
void DuringCapture(const std::string& label, cudaStreamCaptureMode capture_mode,
                   cudaStreamCaptureMode thread_mode) {
  char* block = NewMemory(kPage);
  cudaStream_t idle = NewStream();
  cudaStream_t stream = nullptr;
  cudaEvent_t event = NewEvent();
  Must(cudaEventRecord(event, idle));
  Mapping whole = Mapping::Whole();
  Mapping bare;
  Must(bare.Reserve());
  Must(bare.Create());
  void* p = nullptr;
  std::size_t bytes = 0;
  unsigned long long id = 0;
  int device = 0;
  cudaEvent_t made = nullptr;
  const std::pair<const char*, std::function<int()>> calls[] = {
      {"cudaStreamGetId", [&] { return cudaStreamGetId(stream, &id); }},
      {"cudaGetDevice", [&] { return cudaGetDevice(&device); }},
      {"cudaMalloc", [&] { return cudaMalloc(&p, kPage); }},
      {"cudaFree", [&] { return cudaFree(block); }},
      {"cudaHostAlloc", [&] { return cudaHostAlloc(&p, kPage, 0); }},
      {"cudaEventCreate", [&] { return cudaEventCreate(&made); }},
      {"cudaEventQuery", [&] { return cudaEventQuery(event); }},
      {"cudaStreamSynchronize", [&] { return cudaStreamSynchronize(idle); }},
      {"cudaMemGetInfo", [&] { return cudaMemGetInfo(&bytes, &bytes); }},
      {"cuMemAddressReserve", [&] { return Mapping().Reserve(); }},
      {"cuMemCreate", [&] { return Mapping().Create(); }},
      {"cuMemMap", [&] { return bare.Map(); }},
      {"cuMemSetAccess", [&] { return whole.Grant(); }},
      {"cuMemUnmap", [&] { return whole.Unmap(); }},
  };
  Must(cudaDeviceSynchronize());
  Must(cudaThreadExchangeStreamCaptureMode(&thread_mode));
  for (const auto& [name, call] : calls) {
    stream = NewStream();
    Must(cudaStreamBeginCapture(stream, capture_mode));
    const int result = call();
    cudaGraph_t graph = nullptr;
    const int end = cudaStreamEndCapture(stream, &graph);
    Print(label + "_" + name,
          std::to_string(result) + ", end " + std::to_string(end));
  }
}

void LegacyDuringCapture() {
  Must(cudaStreamBeginCapture(NewStream(0), cudaStreamCaptureModeGlobal));
  cudaStreamCaptureStatus status{};
  Print("legacy_is_capturing",
        cudaStreamIsCapturing(cudaStreamLegacy, &status));
  Print("legacy_is_capturing_last_error", cudaGetLastError());
}

// Whether `wait` covers slow work that `queue` has put on some stream.
using Queue = std::function<void(cudaHostFn_t, void*)>;
void Covers(const char* name, const Queue& queue,
            const std::function<int()>& wait) {
  std::atomic<bool> done = false;
  queue(
      [](void* flag) {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        *static_cast<std::atomic<bool>*>(flag) = true;
      },
      &done);
  const int error = wait();
  Print(name, error == 0 ? done.load() : -error);
  Must(cudaDeviceSynchronize());
}

void Waits() {
  const auto on = [](cudaStream_t stream) -> Queue {
    return [=](cudaHostFn_t f, void* p) { cudaLaunchHostFunc(stream, f, p); };
  };
  const Queue exited = [&](cudaHostFn_t f, void* p) {
    std::thread(on(cudaStreamPerThread), f, p).join();
  };
  cudaEvent_t event = NewEvent();
  char* block = NewMemory(kPage);
  Covers("legacy_event_covers_exited_thread", exited, [&] {
    Must(cudaEventRecord(event, cudaStreamLegacy));
    return cudaEventSynchronize(event);
  });
  Covers("legacy_sync_covers_per_thread", on(cudaStreamPerThread),
         [] { return cudaStreamSynchronize(cudaStreamLegacy); });
  Covers("per_thread_sync_covers_legacy", on(cudaStreamLegacy),
         [] { return cudaStreamSynchronize(cudaStreamPerThread); });
  Covers("per_thread_event_covers_legacy", on(cudaStreamLegacy), [&] {
    Must(cudaEventRecord(event, cudaStreamPerThread));
    return cudaEventSynchronize(event);
  });
  Covers("free_waits", on(NewStream()), [&] { return cudaFree(block); });
}

void Costs() {
  cudaStream_t stream = NewStream();
  cudaEvent_t event = NewEvent();
  cudaStreamCaptureStatus status{};
  unsigned long long id = 0;
  int device = 0;
  const auto time = [](const std::string& name, auto call) {
    constexpr int kCalls = 20'000;
    Must(call());
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCalls; ++i) call();
    const std::chrono::duration<double, std::nano> taken =
        std::chrono::steady_clock::now() - start;
    Print("time_ns_" + name, taken.count() / kCalls);
  };
  time("cudaGetDevice", [&] { return cudaGetDevice(&device); });
  time("cudaStreamGetId", [&] { return cudaStreamGetId(stream, &id); });
  time("cudaStreamIsCapturing",
       [&] { return cudaStreamIsCapturing(stream, &status); });
  time("cudaEventRecord", [&] { return cudaEventRecord(event, stream); });
}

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

void Contexts() {
  const auto active = [state = DRIVER(cuDevicePrimaryCtxGetState)] {
    unsigned flags = 0;
    int result = 0;
    Must(state(0, &flags, &result));
    return result;
  };
  Print("entry_point_creates_context", active());
  int device = 0;
  Must(cudaGetDevice(&device));
  Print("get_device_creates_context", active());
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  Must(cudaThreadExchangeStreamCaptureMode(&mode));
  Print("exchange_capture_mode_creates_context", active());
}

void Reset() {
  const auto context_id = [] {
    Must(cudaFree(nullptr));
    unsigned long long id = 0;
    Must(DRIVER(cuCtxGetId)(nullptr, &id));
    return id;
  };
  const auto context = context_id();
  const auto legacy = IdOf(cudaStreamLegacy);
  const Mapping mapping = Mapping::Whole();
  Must(cudaDeviceReset());
  Print("reset_changes_context_id", context_id() != context);
  Print("reset_changes_legacy_stream_id", IdOf(cudaStreamLegacy) != legacy);
  Print("mapping_survives_reset",
        cudaMemset(reinterpret_cast<void*>(mapping.at), 0, 1) == cudaSuccess &&
            cudaDeviceSynchronize() == cudaSuccess);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 2 && std::string(argv[1]) == "--device") return NameDevice();
  if (argc != 1) {
    std::cerr << "usage: cucache-probe [--device]\n";
    return 2;
  }
  Isolated("stream_ids", StreamIds);
  const auto capture = [](const char* label, cudaStreamCaptureMode begun,
                          cudaStreamCaptureMode thread) {
    Isolated(label, [=] { DuringCapture(label, begun, thread); });
  };
  const auto global = cudaStreamCaptureModeGlobal;
  capture("global_capture", global, global);
  capture("thread_local_capture", cudaStreamCaptureModeThreadLocal, global);
  capture("relaxed_capture", cudaStreamCaptureModeRelaxed, global);
  capture("relaxed_thread", global, cudaStreamCaptureModeRelaxed);
  Isolated("legacy_during_capture", LegacyDuringCapture);
  Isolated("waits", Waits);
  Isolated("costs", Costs);
  Isolated("sizes", Sizes);
  Isolated("contexts", Contexts);
  Isolated("reset", Reset);
}
