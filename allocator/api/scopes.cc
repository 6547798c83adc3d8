#include "api/scopes.h"

#include "base/messages.h"
#include "order/capture_gate.h"
#include "order/this_thread.h"

namespace cucache::detail {

void Scopes::Open(const Scope& scope) {
  ++scope.memory->open_scopes;
  pools_.ForEach([&](Pool& pool) { pool.BeforeScopeOpens(scope.memory); });
  {
    const std::lock_guard lock(mutex_);
    open_.push_back(&scope);
    any_ = true;
  }
  CaptureGate::Shut();
  pools_.ForEach([](Pool& pool) { pool.heap().CloseHits(); });
}

void Scopes::Close(const Scope& scope) {
  {
    const std::lock_guard lock(mutex_);
    if (std::erase(open_, &scope) == 0) return;
    any_ = !open_.empty();
  }
  pools_.ForEach([&](Pool& pool) {
    pool.heap().With([&](Holdings& held) { held.graphs.Close(*scope.memory); });
  });
  --scope.memory->open_scopes;
  CaptureGate::Reopen();
}

Graphs Scopes::FindKeeping(bool capturing) {
  const std::lock_guard lock(mutex_);
  Graphs graphs;
  for (const Scope* scope : open_) {
    // Which scope a capture belongs to is not known, so it belongs to all.
    if (capturing || scope->thread == ThisThreadKey()) {
      Unite(&graphs, {scope->memory});
    }
  }
  return graphs;
}

void Scopes::Keep(bool capturing, Graphs* graphs) {
  const Graphs keeping = Keeping(capturing);
  Unite(graphs, keeping);
  if (!capturing || !keeping.empty()) return;
  const std::lock_guard lock(mutex_);
  if (unscoped_ == nullptr) {
    unscoped_ = std::make_shared<GraphMemory>();
    Warn(
        "a block was used in a graph capture with no GraphScope open; such "
        "blocks are never reused, as the graph may be launched at any time");
  }
  Unite(graphs, {unscoped_});
}

}  // namespace cucache::detail
