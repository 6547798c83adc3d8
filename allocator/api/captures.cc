#include "api/captures.h"

#include "base/retry.h"
#include "order/registry.h"
#include "order/this_thread.h"

namespace cucache::detail {

Captures::~Captures() {
  // A GraphPool outlasts SetOptions.
  for (const auto& [id, graph] : graphs_) {
    for (const Scope& owned : graph.owned) Disown(*owned.memory);
  }
}

bool Captures::FindKeeping(const Caller& caller, int device, Graphs* graphs) {
  const std::vector<Scope> scopes = scopes_.OfThisThread(device);
  for (const Scope& scope : scopes) Unite(graphs, {scope.memory});
  if (caller.capture.capturing) {
    this_thread.was_capturing = true;
    return Own(caller.capture, caller.device,
               caller.handle != nullptr ? caller.handle : PerThreadStream(),
               scopes, graphs);
  }
  // The block may be meant for the capture of a Stream that the call omits.
  if (scopes.empty()) return true;
  bool told = true;
  for (const auto& timeline :
       Registry::RecentStreamsOn(*devices_.driver(), device)) {
    CaptureInfo capture;
    StreamHandle stream = nullptr;
    if (timeline != nullptr) timeline->QueryCapture(&capture, &stream);
    told &= Own(capture, device, stream, scopes, graphs);
  }
  return told;
}

bool Captures::Own(const CaptureInfo& capture, int device, StreamHandle stream,
                   std::vector<Scope> scopes, Graphs* graphs) {
  if (capture.id == 0) return true;  // There will be no graph.
  const std::lock_guard lock(mutex_);
  Graph& graph = graphs_[capture.id];
  any_ = true;
  if (!graph.told) {
    const Status status =
        TryTwice([&] { return Attach(graph, device, stream); });
    if (status == Status::kCaptureInvalidated) {
      if (graph.owned.empty()) graphs_.erase(capture.id);
      any_ = !graphs_.empty();
      return true;
    }
    graph.told = status == Status::kSuccess;
  }
  // So that the capture's frees are noticed too. A stream may join it late.
  pools_.CloseHits();
  if (scopes.empty()) scopes = graph.owned;
  if (scopes.empty()) {
    // Nothing else tells when such a capture has ended, and its lanes are
    // large.
    if (const auto last = last_unscoped_.lock()) pools_.CloseGraph(*last);
    scopes.push_back({0, std::make_shared<GraphMemory>()});
    last_unscoped_ = scopes[0].memory;
  }
  for (const Scope& scope : scopes) {
    if (std::ranges::count(graph.owned, scope.serial, &Scope::serial) == 0) {
      graph.owned.push_back(scope);
      ++scope.memory->owners;
    }
    Unite(graphs, {scope.memory});
  }
  return graph.told;
}

Status Captures::Attach(Graph& graph, int device, StreamHandle stream) {
  // A token that CUDA refuses is dropped too, so each has a flag of its own.
  auto gone = std::make_shared<std::atomic<bool>>(false);
  const auto tell = [gone, due = due_](void*) {
    *gone = true;
    *due = true;
  };
  const Status status =
      devices_.driver()->AttachToCapture(device, stream, {nullptr, tell});
  if (status == Status::kSuccess) graph.gone = std::move(gone);
  return status;
}

bool Captures::AnyLeftToGraphs() {
  if (!any_) return false;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, graph] : graphs_) {
    for (const Scope& owned : graph.owned) {
      if (!owned.memory->leased) return true;
    }
  }
  return false;
}

void Captures::Renounce(const Scope& scope) noexcept {
  const std::lock_guard lock(mutex_);
  for (auto& [id, graph] : graphs_) {
    if (std::erase_if(graph.owned, [&](const Scope& owned) {
          return owned.serial == scope.serial;
        }) != 0) {
      Disown(*scope.memory);
    }
  }
}

void Captures::Disown(GraphMemory& memory) noexcept {
  if (--memory.owners != 0) return;
  memory.released = true;
  *due_ = true;
}

void Captures::CollectNow() noexcept {
  const std::lock_guard lock(mutex_);
  // Until nothing new has come, which Disown also causes.
  while (due_->exchange(false)) {
    std::erase_if(graphs_, [&](const auto& entry) {
      const Graph& graph = entry.second;
      if (!graph.told || !*graph.gone) return false;
      observers_.NoteGraphGone(entry.first);
      for (const Scope& owned : graph.owned) Disown(*owned.memory);
      return true;
    });
  }
  any_ = !graphs_.empty();
  try {
    pools_.ForEach([](Pool& pool) {
      pool.heap().With(
          [](Holdings& held) { held.graphs.Unpark(&held.pending); });
    });
  } catch (const std::bad_alloc&) {
    *due_ = true;
  }
}

}  // namespace cucache::detail
