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

std::string RefusalOf(const char* action) {
  return std::string("cannot ") + action +
         " without a stream while this thread is capturing a graph, and the "
         "capture is now ruined; name the stream, or open a GraphScope first";
}

[[noreturn, gnu::noinline]] void ThrowRefusal(const char* action) {
  throw DriverError(Status::kCaptureUnsupported, RefusalOf(action));
}

[[gnu::cold, gnu::noinline]] void WarnOfRefusal(const char* action) noexcept
    try {
  Warn(RefusalOf(action));
} catch (const std::bad_alloc&) {
  return;  // The end of the capture tells of it too.
}

void ReleaseEverything(AllocatorState& state) {
  state.CatchUp();
  if (!state.pools.Find([](Pool& pool) { return !pool.empty(); })) return;
  // Nothing tells which devices are using the live blocks.
  const Status status = TryTwice([&] { return state.devices.WaitForAll(); });
  if (status == Status::kSuccess) {
    state.pools.ForEach([](Pool& pool) { pool.Reset(Pool::Memory::kHeld); });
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
  if (observers.any() || caller.capture.capturing ||
      pool.kind() != MemoryKind::kDevice || pool.device() != caller.device) {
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
  pools.CloseHits();
}

void AllocatorState::CatchUp() {
  for (int device = 0; device < devices.known_count(); ++device) {
    if (devices.ContextOf(device) != 0) NoticeReset(device);
  }
  captures.Collect();
}

bool AllocatorState::AwaitGraphs(Pool& pool) {
  if (!captures.AnyLeftToGraphs() || pool.Stats().graph_bytes == 0)
    return false;
  pool.CountWait();
  if (pool.kind() == MemoryKind::kDevice) {
    Timeline& whole = *devices.Timelines(pool.device()).whole;
    whole.Wait(whole.now());
  } else {
    devices.WaitForAll();
  }
  captures.Collect();
  return true;
}

bool AllocatorState::CaptureRefusesCall() noexcept {
  const int count = forked ? 0 : devices.known_count();
  if (count == 0) return false;
  Driver& driver = devices.known_driver();
  int device = 0;
  if (count > 1 && driver.CurrentDevice(&device) != Status::kSuccess) {
    return false;
  }
  if (devices.ContextOf(device) == 0 && !driver.HasContext(device)) {
    return false;
  }
  if (!this_thread.was_capturing && !CaptureGate::IsShut() &&
      CheckNotCapturing(driver, device, LegacyStream()) !=
          Status::kCaptureUnsupported) [[likely]] {
    return false;
  }
  if (Scopes::AnyInProcess()) return false;
  this_thread.was_capturing =
      driver.RefuseInOwnCapture(device) == Status::kCaptureUnsupported;
  return this_thread.was_capturing;
}

void AllocatorState::ThrowIfCaptureRefuses(const char* action) {
  if (CaptureRefusesCall()) ThrowRefusal(action);
}

void AllocatorState::WarnIfCaptureRefuses(const char* action) noexcept {
  if (CaptureRefusesCall()) WarnOfRefusal(action);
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

std::vector<std::shared_ptr<AllocatorState>> StartedAllocators() {
  std::unique_lock lock(TheAllocators().mutex);
  auto all = TheAllocators().all;
  lock.unlock();
  std::erase_if(all, [](const auto& state) {
    return state->forked || !state->devices.started();
  });
  return all;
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
    other->captures.Collect();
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
