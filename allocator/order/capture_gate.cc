#include "order/capture_gate.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "base/fork.h"

namespace cucache::detail {
namespace {

// Not a reader-writer lock, under which a steady flow of passes would starve
// Shut.
struct Gate {
  // So that a pass needs no host memory, short of as many threads at once.
  Gate() { passes.reserve(256); }

  std::mutex mutex;
  std::condition_variable drained;
  std::atomic<int> scopes{0};
  std::vector<int> passes;  // The device of each thread's outermost one.
  std::vector<std::function<void()>> deferred;
};

Gate& TheGate() { return OfThisProcess<Gate>(); }

thread_local int own_passes = 0;

}  // namespace

CaptureGate::Pass::Pass(int device) : device_(device) {
  Gate& gate = TheGate();
  const std::lock_guard lock(gate.mutex);
  granted_ = gate.scopes == 0 || own_passes > 0;
  if (!granted_) return;
  if (own_passes == 0) gate.passes.push_back(device);
  ++own_passes;
}

CaptureGate::Pass::~Pass() {
  if (!granted_ || --own_passes > 0) return;
  Gate& gate = TheGate();
  const std::lock_guard lock(gate.mutex);
  gate.passes.erase(std::ranges::find(gate.passes, device_));
  if (gate.scopes != 0) gate.drained.notify_all();
}

void CaptureGate::Shut(int device) {
  Gate& gate = TheGate();
  std::unique_lock lock(gate.mutex);
  ++gate.scopes;
  gate.drained.wait(lock, [&] {
    return std::ranges::none_of(gate.passes, [&](int other) {
      return other == device || other == kAnyDevice || device == kAnyDevice;
    });
  });
}

void CaptureGate::Reopen() {
  std::vector<std::function<void()>> tasks;
  {
    const std::lock_guard lock(TheGate().mutex);
    if (--TheGate().scopes == 0) tasks.swap(TheGate().deferred);
  }
  for (auto& task : tasks) WhenOpen(std::move(task));
}

void CaptureGate::WhenOpen(std::function<void()> task) {
  for (;;) {
    if (const Pass pass; pass) return task();
    const std::lock_guard lock(TheGate().mutex);
    if (TheGate().scopes > 0) {
      return TheGate().deferred.push_back(std::move(task));
    }
  }
}

bool CaptureGate::IsShut() { return TheGate().scopes > 0; }

}  // namespace cucache::detail
