// What the stand-in's entry points share: the simulator, the last-error slot,
// and the life of the runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <any>
#include <atomic>
#include <map>
#include <tuple>
#include <typeindex>

#include "cucache/simulator.h"
#include "driver/sim/machine.h"
#include "tools/standin/per_thread.h"
#include "tools/standin/standin.h"

namespace standin {

namespace sim = cucache::detail::sim;
using cucache::MemoryKind;
using cucache::Status;
using cucache::detail::Failed;
using sim::Call;

class Gpu final : public cucache::Simulator {
 public:
  using Simulator::machine;
  using Simulator::Simulator;

  sim::Thread& thread() const { return machine().calls.thread(); }
  // Counts a call that has no effect on the simulator.
  Status Note() const { return machine().calls.Enter(Call::kOther); }
  // Fails, and ruins captures, if the thread's capture mode forbids the calls
  // that CUDA deems unsafe.
  Status RefuseIfUnsafe() const {
    if (!machine().options.checked) return Status::kSuccess;
    const std::lock_guard lock(machine().mutex);
    return machine().streams.RefuseIfUnsafe(thread());
  }

  KernelHook kernel_hook;
  std::map<std::tuple<std::type_index, int, unsigned>, std::any> states;
};

// Null unless the runtime is up.
[[gnu::visibility("hidden")]] extern constinit std::atomic<Gpu*> running;
// Its calls, if it is up and in the timing mode, and otherwise null.
[[gnu::visibility("hidden")]] extern constinit std::atomic<sim::Calls*>
    timed_calls;
[[gnu::tls_model(
    "initial-exec")]] extern constinit thread_local cudaError_t last_error;

// Starts the runtime, or says why it cannot be used.
Status Start(Gpu** gpu);

// A call of the driver API, which leaves the last-error slot alone.
template <typename Body>
Status WithGpu(Body body) {
  Gpu* gpu = running.load(std::memory_order_acquire);
  if (gpu == nullptr) {
    if (const Status status = Start(&gpu); Failed(status)) return status;
  }
  return body(*gpu);
}

// A runtime call that needs no context.
template <typename Body>
[[gnu::noinline]] cudaError_t Plain(Body body) {
  const auto error = static_cast<cudaError_t>(WithGpu(body));
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

// Any other runtime call: it creates the current device's context.
template <typename Body>
cudaError_t InContext(Body body) {
  return Plain([body](Gpu& gpu) {
    sim::Thread& thread = gpu.thread();
    const int device = thread.device;
    thread.unbound = false;
    gpu.machine().CreateContext(device);
    return body(gpu, device);
  });
}

// One that a graph capture may forbid.
template <typename Body>
cudaError_t Unsafe(Body body) {
  return InContext([body](Gpu& gpu, int device) {
    const Status status = gpu.RefuseIfUnsafe();
    return Failed(status) ? status : body(gpu, device);
  });
}

// One that the Simulator has no method for. `body` runs under its lock.
template <typename Body>
cudaError_t Locked(Body body) {
  return InContext([body](Gpu& gpu, int device) {
    sim::Machine& m = gpu.machine();
    return m.Run(Call::kOther, device, [&] { return body(m, device); });
  });
}

// A call that fails with `status`.
inline cudaError_t Refuse(Status status) {
  return Plain([=](Gpu&) { return status; });
}

// The timing mode's short cut for calls that an allocator may make on every
// operation: the thread's record if the call is thereby done, or else null.
inline sim::Thread* Instant(Call call) {
  sim::Calls* calls = timed_calls.load(std::memory_order_acquire);
  return calls != nullptr ? calls->TryEnter(call) : nullptr;
}

// A call with nothing to simulate.
inline cudaError_t Ignored() {
  return InContext([](Gpu& gpu, int) { return gpu.Note(); });
}

// What the stand-in itself knows of a device, since its last reset. Needs the
// lock.
template <typename State>
State& StateOf(sim::Machine& m, int device) {
  std::any& state =
      running.load()->states[{typeid(State), device, m.resets[device]}];
  return state.has_value() ? std::any_cast<State&>(state)
                           : state.emplace<State>();
}

// Frees what a graph allocated, and returns false for any other pointer. Needs
// the lock.
bool FreeGraphBlock(sim::Machine& m, void* pointer);

inline constexpr std::size_t kTexturePitchAlignment = 32;

// By the number that the runtime and the driver API both give it.
Status DeviceAttribute(Gpu& gpu, int device, int attribute, int* value);

}  // namespace standin
