#include "cucache/graph.h"

#include "api/state.h"

namespace cucache {
namespace detail {

// The right to a graph's memory, which is released when the last holder has
// gone.
class GraphLease {
 public:
  explicit GraphLease(CuMemoryAllocator& allocator) : allocator_(allocator) {}
  GraphLease(const GraphLease&) = delete;
  GraphLease& operator=(const GraphLease&) = delete;
  ~GraphLease() {
    if (state().forked) return;
    state().observers.NoteRelease(*memory);
    memory->devices = state().devices.InUse();
    memory->released = true;
    state().pools.ForEach([](Pool& pool) {
      pool.heap().With(
          [](Holdings& held) { held.graphs.Unpark(&held.pending); });
    });
  }

  AllocatorState& state() const { return AllocatorState::Of(allocator_); }

  const std::shared_ptr<GraphMemory> memory = std::make_shared<GraphMemory>();

 private:
  CuMemoryAllocator& allocator_;
};

class OpenScope {
 public:
  explicit OpenScope(std::shared_ptr<GraphLease> lease)
      : lease_(std::move(lease)), scope_{ThisThreadKey(), lease_->memory} {
    lease_->state().CheckNotForked();
    lease_->state().observers.NoteOpen(*scope_.memory);
    lease_->state().scopes.Open(scope_);
  }
  OpenScope(const OpenScope&) = delete;
  OpenScope& operator=(const OpenScope&) = delete;
  ~OpenScope() { Close(); }

  void Close() {
    AllocatorState& state = lease_->state();
    if (state.forked || std::exchange(closed_, true)) return;
    state.observers.NoteClose(*scope_.memory);
    state.scopes.Close(scope_);
  }

 private:
  const std::shared_ptr<GraphLease> lease_;
  const Scopes::Scope scope_;
  bool closed_ = false;
};

}  // namespace detail

GraphPool::GraphPool() : GraphPool(DefaultAllocator()) {}

GraphPool::GraphPool(CuMemoryAllocator& allocator)
    : lease_(std::make_shared<detail::GraphLease>(allocator)) {}

GraphPool::GraphPool(GraphPool&&) noexcept = default;
GraphPool& GraphPool::operator=(GraphPool&&) noexcept = default;
GraphPool::~GraphPool() = default;

GraphScope::GraphScope(GraphPool& pool) {
  if (pool.lease_ == nullptr) {
    throw InvalidArgument("the GraphPool was moved from");
  }
  scope_ = std::make_unique<detail::OpenScope>(pool.lease_);
}

GraphScope::GraphScope() : GraphScope(DefaultAllocator()) {}

GraphScope::GraphScope(CuMemoryAllocator& allocator)
    : scope_(std::make_unique<detail::OpenScope>(
          std::make_shared<detail::GraphLease>(allocator))) {}

GraphScope::GraphScope(GraphScope&&) noexcept = default;
GraphScope& GraphScope::operator=(GraphScope&&) noexcept = default;
GraphScope::~GraphScope() = default;

void GraphScope::Close() noexcept {
  if (scope_ != nullptr) scope_->Close();
}

void GraphScope::Release() noexcept { scope_.reset(); }

}  // namespace cucache
