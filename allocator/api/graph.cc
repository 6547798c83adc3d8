#include "cucache/graph.h"

#include "api/state.h"

namespace cucache {
namespace detail {

// A GraphPool's or a GraphScope's right to a graph's memory.
class GraphLease {
 public:
  explicit GraphLease(CuMemoryAllocator& allocator) : allocator_(allocator) {
    constexpr std::size_t kMostDevices = 64;
    memory->devices.reserve(kMostDevices);  // So that the end cannot fail.
    ++memory->owners;
    memory->leased = true;
  }
  GraphLease(const GraphLease&) = delete;
  GraphLease& operator=(const GraphLease&) = delete;
  ~GraphLease() {
    if (state().forked) return;
    state().observers.NoteRelease(*memory);
    try {
      state().devices.ListInUse(&memory->devices);
    } catch (const std::bad_alloc&) {
      return;  // Its launches could not be followed, so it stays.
    }
    memory->leased = false;
    state().captures.Disown(*memory);
    state().captures.Collect();
  }

  AllocatorState& state() const { return AllocatorState::Of(allocator_); }

  const std::shared_ptr<GraphMemory> memory = std::make_shared<GraphMemory>();

 private:
  CuMemoryAllocator& allocator_;
};

class OpenScope {
 public:
  explicit OpenScope(std::shared_ptr<GraphLease> lease)
      : lease_(std::move(lease)), scope_{NewKey(Role::kGraph), lease_->memory} {
    AllocatorState& state = lease_->state();
    state.CheckNotForked();
    const int current = state.devices.Current();
    state.CatchUp();
    // PyTorch's own pool does not wait here.
    if (!state.options.keep_to_stream) {
      state.pools.ForEach([&](Pool& pool) { state.AwaitGraphs(pool); });
    }
    state.observers.recorder();  // A scope may come before any allocation.
    state.observers.NoteScope("open", scope_);
    state.scopes.Open(scope_, current);
  }
  OpenScope(const OpenScope&) = delete;
  OpenScope& operator=(const OpenScope&) = delete;
  ~OpenScope() { Close(); }

  void Close() {
    AllocatorState& state = lease_->state();
    if (state.forked || std::exchange(closed_, true)) return;
    state.observers.NoteScope("close", scope_);
    state.scopes.Close(scope_);
  }
  void Renounce() {
    Close();
    AllocatorState& state = lease_->state();
    if (state.forked) return;
    state.observers.NoteScope("renounce", scope_);
    state.captures.Renounce(scope_);
  }

 private:
  const std::shared_ptr<GraphLease> lease_;
  const Scope scope_;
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

void GraphScope::Release() noexcept {
  if (scope_ != nullptr) scope_->Renounce();
  scope_.reset();
}

}  // namespace cucache
