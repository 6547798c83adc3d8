// The runtime's life and its errors.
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

cudaError_t NotModelled(const char* call) {
  Complain(std::string(call) + " is not modelled");
  return Refuse(Status::kNotSupported);
}

}  // namespace standin

using standin::Call;
using standin::Gpu;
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

}  // extern "C"
