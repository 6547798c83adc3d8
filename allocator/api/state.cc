// An allocator's beginning and end, and what a fork does to it.
#include "api/state.h"

#include <pthread.h>

#include "base/fork.h"
#include "base/messages.h"
#include "base/retry.h"
#include "order/capture_gate.h"

namespace cucache::detail {
namespace {

// The allocators of the process.
struct Allocators {
  ForkHeldMutex mutex;
  std::vector<std::shared_ptr<AllocatorState>> all;
};

Allocators& TheAllocators();

// A child may make allocators of its own, and use those not yet used.
void AfterFork() {
  for (const auto& state : TheAllocators().all) {
    if (!state->devices.started() && !state->scopes.any()) continue;
    state->forked = true;
    state->shortcuts.Clear();
  }
}

Allocators& TheAllocators() {
  static Allocators* const allocators = [] {
    auto* made = new Allocators;
    pthread_atfork(nullptr, nullptr, AfterFork);
    return made;
  }();
  return *allocators;
}

// A copy, so that the list is not locked across driver calls.
std::vector<std::shared_ptr<AllocatorState>> StartedAllocators() {
  std::unique_lock lock(TheAllocators().mutex);
  auto all = TheAllocators().all;
  lock.unlock();
  std::erase_if(all, [](const auto& state) {
    return state->forked || !state->devices.started();
  });
  return all;
}

void ReleaseEverything(AllocatorState& state) {
  if (!state.pools.Find([](Pool& pool) { return !pool.empty(); })) return;
  // Nothing tells which devices are using the live blocks.
  const Status status = TryTwice([&] { return state.devices.WaitForAll(); });
  if (status == Status::kSuccess) {
    state.pools.ForEach([](Pool& pool) { pool.Reset(); });
  } else if (status == Status::kCaptureUnsupported) {
    Warn(
        "an allocator was destroyed during a graph capture with no GraphScope "
        "open; its memory stays allocated");
  }
}

}  // namespace

AllocatorState::AllocatorState(const CuAllocatorOptions& chosen)
    : shortcuts(chosen), options(chosen) {
  options.Check();
  GetFreeMode();
}

void AllocatorState::ThrowForked() {
  throw DriverError(
      Status::kNotInitialized,
      "cannot use the allocator in a child made by fork after its first use, "
      "as CUDA does not work there; fork earlier, or exec");
}

StreamKey AllocatorState::OpenShortcut(Pool& pool, const Caller& caller) {
  if (observers.any() || pool.kind() != MemoryKind::kDevice ||
      pool.device() != caller.device) {
    return 0;
  }
  this_thread.device = pool.device();
  shortcuts.Add(pool, devices);
  return caller.alias != 0 ? caller.alias : caller.key;
}

void AllocatorState::ForgetStream(StreamHandle stream) {
  if (forked || !options.long_lived_streams) return;
  streams.Forget(stream);
  // CUDA may give the next stream the same handle.
  pools.ForEach([](Pool& pool) { pool.heap().CloseHits(); });
}

void AllocatorState::BeforeDeviceReset(int device) {
  Driver& cuda = *devices.driver();
  device = devices.Choose(device);
  // Its blocks may be in use on other devices, and theirs on it.
  cuda.Check(devices.WaitForAll(), "wait for the devices before a reset");
  pools.ForEach([&](Pool& pool) {
    if (pool.device() != device) return;
    observers.NoteReset(pool);
    cuda.Check(pool.Reset(), "release the device's memory before its reset");
  });
  streams.Abandon(device);
  pools.ForEach([](Pool& pool) { pool.heap().CloseHits(); });
  Timeline::AbandonAll(cuda, device);
}

void AllocatorState::Shutdown() noexcept {
  if (forked) return;
  observers.Shutdown();
  try {
    if (!options.report.empty())
      WriteReport(GetUsage(), observers.ReportPath());
  } catch (const std::exception& error) {
    Warn(std::string("cannot write the report: ") + error.what());
  }
}

std::shared_ptr<AllocatorState> MakeState(const CuAllocatorOptions& options) {
  auto state = std::make_shared<AllocatorState>(options);
  const std::lock_guard lock(TheAllocators().mutex);
  return TheAllocators().all.emplace_back(std::move(state));
}

std::vector<std::shared_ptr<AllocatorState>> AllocatorsOnCuda() {
  auto all = StartedAllocators();
  std::erase_if(all, [](const auto& state) {
    return state->devices.driver() != GetDriver(Backend::kCuda);
  });
  return all;
}

std::vector<std::shared_ptr<Pool>> RivalsOf(AllocatorState& state,
                                            const Pool& pool) {
  std::vector<std::shared_ptr<Pool>> rivals;
  for (const auto& other : StartedAllocators()) {
    if (other.get() == &state) continue;
    other->pools.ForEach([&](Pool& each) {
      // Pinned memory is the host's, whichever device asked for it.
      if (each.kind() == pool.kind() &&
          other->devices.driver() == state.devices.driver() &&
          (each.device() == pool.device() ||
           pool.kind() == MemoryKind::kPinned)) {
        rivals.emplace_back(other, &each);
      }
    });
  }
  return rivals;
}

void Retire(std::shared_ptr<AllocatorState> state) noexcept {
  if (state->forked) return;  // The list keeps it.
  state->streams.Abandon(-1);
  CaptureGate::WhenOpen([state = std::move(state)] {
    ReleaseEverything(*state);
    const std::lock_guard lock(TheAllocators().mutex);
    std::erase(TheAllocators().all, state);
  });
}

}  // namespace cucache::detail
