#include "pool/capture_gate.h"

#include <mutex>
#include <utility>
#include <vector>

namespace cucache::detail {
namespace {

struct Gate {
  std::shared_mutex mutex;
  int scopes = 0;
  std::vector<std::function<void()>> deferred;
};

Gate& TheGate() {
  static auto* const gate = new Gate;
  return *gate;
}

}  // namespace

CaptureGate::Pass::Pass()
    : lock_(TheGate().mutex), granted_(TheGate().scopes == 0) {}

void CaptureGate::Shut() {
  const std::unique_lock lock(TheGate().mutex);
  ++TheGate().scopes;
}

void CaptureGate::Reopen() {
  std::vector<std::function<void()>> tasks;
  {
    const std::unique_lock lock(TheGate().mutex);
    if (--TheGate().scopes == 0) tasks.swap(TheGate().deferred);
  }
  for (auto& task : tasks) WhenOpen(std::move(task));
}

void CaptureGate::WhenOpen(std::function<void()> task) {
  if (!Pass()) {
    const std::unique_lock lock(TheGate().mutex);
    if (TheGate().scopes > 0) {
      TheGate().deferred.push_back(std::move(task));
      return;
    }
  }
  task();
}

void CaptureGate::ResetAfterFork() { new (&TheGate()) Gate; }

}  // namespace cucache::detail
