#pragma once

#include <memory>

#include "cucache/types.h"

namespace cucache {

namespace detail {
class GraphLease;
class OpenScope;
}  // namespace detail

// Lets graphs that never run at the same time share memory.
//
//   cucache::GraphPool pool;
//   for (int batch : sizes) {
//     cucache::GraphScope scope(pool);
//     ... capture a graph ...
//   }
//
// A block that was allocated in one of its captures, and has been freed, may
// serve any later one. So launching one graph overwrites what the others have
// left in such memory. The memory is kept until the pool, its scopes and
// their graphs have gone. A pool must not outlive its allocator.
class CUCACHE_API GraphPool {
 public:
  GraphPool();
  explicit GraphPool(CuMemoryAllocator& allocator);
  GraphPool(GraphPool&&) noexcept;
  GraphPool& operator=(GraphPool&&) noexcept;
  ~GraphPool();

 private:
  friend class GraphScope;
  std::shared_ptr<detail::GraphLease> lease_;
};

// Announces a capture, which an allocator would otherwise learn of only from a
// call on the capturing stream.
//
//   cucache::GraphScope scope;
//   cudaStreamBeginCapture(...);  ... Malloc, launch, Free ...
//   cudaStreamEndCapture(...);
//   scope.Close();
//
// The capture can then reuse what its stream freed before, and no allocator
// does anything on the current device that could ruin it. While the scope is
// open, it keeps every block that its thread allocates or frees. Its destructor
// leaves them to the graphs that its thread's calls were seen to be capturing.
// A scope must not outlive its allocator.
class CUCACHE_API GraphScope {
 public:
  GraphScope();
  explicit GraphScope(CuMemoryAllocator& allocator);
  // Throws InvalidArgument if `pool` was moved from.
  explicit GraphScope(GraphPool& pool);
  GraphScope(GraphScope&&) noexcept;
  GraphScope& operator=(GraphScope&&) noexcept;
  ~GraphScope();

  // The capture has ended: later calls are ordinary ones. The scope's blocks
  // serve no one else, even once freed.
  void Close() noexcept;
  // A promise that the graph will not be launched again, though it may live on.
  // Launches in flight are waited for before their memory is reused.
  void Release() noexcept;

 private:
  std::unique_ptr<detail::OpenScope> scope_;
};

}  // namespace cucache
