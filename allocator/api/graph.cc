#include "cucache/graph.h"

#include <utility>

#include "api/engine.h"

namespace cucache {

using detail::Engine;

GraphScope::GraphScope() : GraphScope(DefaultAllocator()) {}

GraphScope::GraphScope(CuMemoryAllocator& allocator)
    : allocator_(&allocator), memory_(Engine::Of(allocator).OpenScope()) {}

GraphScope::GraphScope(GraphScope&&) noexcept = default;

GraphScope& GraphScope::operator=(GraphScope&& other) noexcept {
  if (this != &other) {
    Release();
    allocator_ = other.allocator_;
    memory_ = std::move(other.memory_);
  }
  return *this;
}

GraphScope::~GraphScope() { Release(); }

void GraphScope::Close() noexcept {
  if (memory_ != nullptr) Engine::Of(*allocator_).CloseScope(*memory_);
}

void GraphScope::Release() noexcept {
  if (memory_ == nullptr) return;
  Close();
  Engine::Of(*allocator_).ReleaseScope(*std::exchange(memory_, nullptr));
}

}  // namespace cucache
