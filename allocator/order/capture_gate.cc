#include "order/capture_gate.h"

#include <algorithm>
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
  std::vector<int> closures;  // The device of each.
  std::vector<int> passes;    // Likewise.
  std::vector<std::function<void()>> deferred;
};

Gate& TheGate() { return OfThisProcess<Gate>(); }

bool AnyConcerns(const std::vector<int>& devices, int device) {
  return std::ranges::any_of(devices, [&](int other) {
    return other == device || other == CaptureGate::kAnyDevice ||
           device == CaptureGate::kAnyDevice;
  });
}

constinit thread_local const CaptureGate::Pass* innermost_pass = nullptr;

}  // namespace

CaptureGate::Pass::Pass(int device) : device_(device), outer_(innermost_pass) {
  for (const Pass* pass = outer_; pass != nullptr; pass = pass->outer_) {
    if (pass->device_ == kAnyDevice || pass->device_ == device) return;
  }
  Gate& gate = TheGate();
  const std::lock_guard lock(gate.mutex);
  granted_ = !AnyConcerns(gate.closures, device);
  if (!granted_) return;
  gate.passes.push_back(device);
  innermost_pass = this;
}

CaptureGate::Pass::~Pass() {
  if (innermost_pass != this) return;
  innermost_pass = outer_;
  Gate& gate = TheGate();
  const std::lock_guard lock(gate.mutex);
  gate.passes.erase(std::ranges::find(gate.passes, device_));
  if (!gate.closures.empty()) gate.drained.notify_all();
}

void CaptureGate::Shut(int device) {
  Gate& gate = TheGate();
  std::unique_lock lock(gate.mutex);
  gate.closures.push_back(device);
  ++closures_;
  gate.drained.wait(lock, [&] { return !AnyConcerns(gate.passes, device); });
}

void CaptureGate::Reopen(int device) noexcept {
  Gate& gate = TheGate();
  std::vector<std::function<void()>> tasks;
  {
    const std::lock_guard lock(gate.mutex);
    const auto closure = std::ranges::find(gate.closures, device);
    if (closure == gate.closures.end()) return;  // It was made before a fork.
    gate.closures.erase(closure);
    --closures_;
    if (gate.closures.empty()) tasks.swap(gate.deferred);
  }
  for (auto& task : tasks) WhenOpen(std::move(task));
}

void CaptureGate::WhenOpen(std::function<void()> task) {
  for (;;) {
    if (const Pass pass; pass) return task();
    const std::lock_guard lock(TheGate().mutex);
    if (!TheGate().closures.empty()) {
      return TheGate().deferred.push_back(std::move(task));
    }
  }
}

bool CaptureGate::FindShut(int device) {
  const std::lock_guard lock(TheGate().mutex);
  return AnyConcerns(TheGate().closures, device);
}

}  // namespace cucache::detail
