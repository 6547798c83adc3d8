// The runtime's life, its errors, and its devices.
#include "tools/standin/runtime.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "cucache/error.h"
#include "driver/sim/environment.h"
#include "driver/status_text.h"

namespace standin {

constinit std::atomic<Gpu*> running = nullptr;
constinit std::atomic<sim::Calls*> timed_calls = nullptr;
constinit thread_local cudaError_t last_error = cudaSuccess;

namespace {

constexpr int kStrictExit = 70;

constinit std::mutex mutex;  // Guards `current` and `started`.
constinit Gpu* current = nullptr;
constinit bool started = false;
constinit std::atomic<Status> ended = Status::kSuccess;
constinit std::atomic<std::uint64_t> refused_calls = 0;

int Setting(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? 0 : std::atoi(text);
}

void Complain(const std::string& text) {
  std::fprintf(stderr, "stand-in libcudart: %s\n", text.c_str());
}

// Needs the lock.
Gpu& Current() {
  if (current != nullptr) return *current;
  try {
    cucache::SimulatorOptions options = sim::OptionsFromEnvironment();
    options.checked = Setting("CUCACHE_STANDIN_TIMING") == 0;
    options.release_waits = Setting("CUCACHE_STANDIN_FREE_WAITS") != 0;
    current = new Gpu(options);
  } catch (const cucache::Error& error) {
    Complain(error.what());
    _exit(2);
  }
  return *current;
}

void SetRunning(Gpu* gpu) {
  const bool timed = gpu != nullptr && !gpu->options().checked;
  timed_calls = timed ? &gpu->machine().calls : nullptr;
  running = gpu;
}

void End(Status why) {
  ended = why;
  SetRunning(nullptr);
}

void TearDown() {
  if (Failed(ended)) return;
  End(Status::kUnloading);
  if (Setting("CUCACHE_STANDIN_STRICT") == 0) return;
  if (const std::string text = current->DescribeViolations(); !text.empty()) {
    Complain(text);
    std::fflush(nullptr);
    _exit(kStrictExit);
  }
}

cucache::Simulator& GetDevice() {
  // A forked child has one thread, and a lock that may be held for ever.
  if (Failed(ended)) return *current;
  const std::lock_guard lock(mutex);
  return Current();
}

cucache::Simulator& Replace(const cucache::SimulatorOptions& options) {
  const std::lock_guard lock(mutex);
  SetRunning(nullptr);
  delete std::exchange(current, new Gpu(options));
  last_error = cudaSuccess;
  return *current;
}

void SetHook(KernelHook hook) {
  static_cast<Gpu&>(GetDevice()).kernel_hook = std::move(hook);
}

}  // namespace

Status Start(Gpu** gpu) {
  if (const Status why = ended; Failed(why)) {
    ++refused_calls;
    if (why == Status::kUnloading && Setting("CUCACHE_STANDIN_STRICT") != 0) {
      Complain("CUDA was called after its teardown");
      _exit(kStrictExit);
    }
    return why;
  }
  if (const int error = Setting("CUCACHE_STANDIN_ERROR")) return Status{error};
  const std::lock_guard lock(mutex);
  *gpu = &Current();
  if (!std::exchange(started, true)) {
    std::atexit(TearDown);
    pthread_atfork(nullptr, nullptr, [] { End(Status::kNotInitialized); });
  }
  SetRunning(*gpu);
  return Status::kSuccess;
}

Status DeviceAttribute(Gpu& gpu, int device, int attribute, int* value) {
  constexpr int kVirtualMemorySupported = 102;
  gpu.Note();
  if (!gpu.machine().Exists(device)) return Status::kInvalidDevice;
  const cucache::SimulatorOptions& options = gpu.options();
  const std::pair<int, int> known[] = {
      {cudaDevAttrMaxThreadsPerBlock, 1024},
      {cudaDevAttrMaxGridDimX, 0x7fffffff},
      {cudaDevAttrMaxGridDimY, 65535},
      {cudaDevAttrMaxGridDimZ, 65535},
      {cudaDevAttrMaxSharedMemoryPerBlock, 48 << 10},
      {cudaDevAttrWarpSize, 32},
      {cudaDevAttrMaxPitch, sim::kMaxPitch},
      {cudaDevAttrTextureAlignment, sim::kPitchAlignment},
      {cudaDevAttrMultiProcessorCount, 132},
      {cudaDevAttrMaxThreadsPerMultiProcessor, 2048},
      {cudaDevAttrCanMapHostMemory, 1},
      {cudaDevAttrUnifiedAddressing, 1},
      {cudaDevAttrComputeCapabilityMajor, 9},
      {cudaDevAttrManagedMemory, options.managed_memory},
      {cudaDevAttrConcurrentManagedAccess,
       options.managed_memory && options.concurrent_managed_access},
      {cudaDevAttrMemoryPoolsSupported, 1},
      {kVirtualMemorySupported, options.virtual_memory},
  };
  *value = 0;
  for (const auto& [number, answer] : known) {
    if (number == attribute) *value = answer;
  }
  return Status::kSuccess;
}

}  // namespace standin

using standin::Call;
using standin::Failed;
using standin::Gpu;
using standin::InContext;
using standin::Plain;
using standin::Status;

extern "C" {

extern const standin::Control cucache_standin_control;
const standin::Control cucache_standin_control = {
    standin::GetDevice, standin::Replace, standin::SetHook,
    [] { return standin::refused_calls.load(); }};

cudaError_t cudaPeekAtLastError() {
  if (!standin::Instant(Call::kOther)) {
    Plain([](Gpu& gpu) { return gpu.Note(); });
  }
  return standin::last_error;
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  standin::last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorString(cudaError_t error) {
  return cucache::detail::StatusText(static_cast<Status>(error));
}

const char* cudaGetErrorName(cudaError_t error) {
  return cudaGetErrorString(error);
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  const bool missing =
      standin::Setting("CUCACHE_STANDIN_ERROR") == cudaErrorInsufficientDriver;
  *version = missing ? 0 : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return Plain([&](Gpu& gpu) { return gpu.DeviceCount(count); });
}

cudaError_t cudaGetDevice(int* device) {
  if (const auto* thread = standin::Instant(Call::kCurrentDevice)) {
    *device = thread->device;
    return cudaSuccess;
  }
  return Plain([=](Gpu& gpu) { return gpu.CurrentDevice(device); });
}

cudaError_t cudaSetDevice(int device) {
  return Plain([&](Gpu& gpu) { return gpu.SetDevice(device); });
}

cudaError_t cudaInitDevice(int device, unsigned, unsigned) {
  return Plain(
      [&](Gpu& gpu) { return gpu.machine().Enter(Call::kSetDevice, device); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return Plain([&](Gpu& gpu) {
    cucache::DeviceInfo info;
    const Status status = gpu.GetDeviceInfo(device, &info);
    if (Failed(status)) return status;
    *properties = {};
    info.name.copy(properties->name, sizeof(properties->name) - 1);
    properties->totalGlobalMem = info.total_bytes;
    properties->textureAlignment = info.texture_alignment;
    properties->memPitch = standin::sim::kMaxPitch;
    properties->major = info.compute_major;
    properties->minor = info.compute_minor;
    properties->managedMemory = info.managed_memory;
    properties->concurrentManagedAccess = info.concurrent_managed_access;
    properties->unifiedAddressing = 1;
    properties->warpSize = 32;
    properties->maxThreadsPerBlock = 1024;
    properties->multiProcessorCount = 132;
    // PyTorch divides by these when it sizes its kernels.
    properties->maxThreadsDim[0] = properties->maxThreadsDim[1] = 1024;
    properties->maxThreadsDim[2] = 64;
    properties->maxGridSize[0] = 0x7fffffff;
    properties->maxGridSize[1] = properties->maxGridSize[2] = 65535;
    properties->maxThreadsPerMultiProcessor = 2048;
    properties->maxBlocksPerMultiProcessor = 32;
    properties->regsPerBlock = properties->regsPerMultiprocessor = 65536;
    properties->sharedMemPerBlock = 48 << 10;
    properties->sharedMemPerBlockOptin = 227 << 10;
    properties->sharedMemPerMultiprocessor = 228 << 10;
    properties->l2CacheSize = 50 << 20;
    return status;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute,
                                   int device) {
  return Plain([&](Gpu& gpu) {
    return standin::DeviceAttribute(gpu, device, attribute, value);
  });
}

cudaError_t cudaDeviceSynchronize() {
  if (standin::Instant(Call::kSynchronizeDevice)) return cudaSuccess;
  return InContext(
      [](Gpu& gpu, int device) { return gpu.SynchronizeDevice(device); });
}

cudaError_t cudaDeviceReset() {
  return InContext(
      [](Gpu& gpu, int device) { return gpu.ResetDevice(device); });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return Plain([&](Gpu& gpu) {
    if (!gpu.machine().Exists(device) || !gpu.machine().Exists(peer)) {
      return Status::kInvalidDevice;
    }
    *can = gpu.options().peer_access && device != peer;
    return gpu.Note();
  });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
  return InContext(
      [&](Gpu& gpu, int device) { return gpu.EnablePeerAccess(device, peer); });
}

}  // extern "C"
