// The parties to a pool: who asks, for what, and the memory that each keeps.
#pragma once

#include <atomic>
#include <memory>
#include <unordered_map>
#include <vector>

#include "core/arena.h"
#include "core/mru_cache.h"
#include "order/timeline.h"

namespace cucache::detail {

// Outlives its thread, to say that it has gone.
struct ThreadToken : std::enable_shared_from_this<ThreadToken> {
  const std::uint64_t id = NewId(Role::kThread);
  std::atomic<bool> exited{false};
};

// The stream behind one call. The caller keeps the pointees alive.
struct Actor {
  std::uint64_t id = 0;  // 0 is Role::kIdle, which has no timeline.
  Timeline* timeline = nullptr;
  StreamHandle stream = nullptr;
  ThreadToken* thread = nullptr;  // For Role::kThread.

  Role role() const { return RoleOf(id); }
  // Tells apart the streams of one capture, where a raw stream has no id but
  // cannot be destroyed. 0 if there is no stream.
  std::uint64_t id_in_capture() const {
    return stream != nullptr ? reinterpret_cast<std::uintptr_t>(stream) : id;
  }
};

// The memory that one actor freed, and so may use again with no CUDA call.
// Guarded by its heap's lock.
struct Lane {
  explicit Lane(const Actor& actor)
      : spans(actor.id),
        timeline(actor.timeline ? actor.timeline->shared_from_this() : nullptr),
        thread(actor.thread ? actor.thread->shared_from_this() : nullptr) {}

  std::uint64_t id() const { return spans.owner; }
  std::uint64_t now() const { return timeline ? timeline->now() : 0; }
  std::size_t bytes() const { return cache.bytes() + spans.bytes(); }

  MruCache cache;
  FreeSpans spans;
  const std::shared_ptr<Timeline> timeline;
  const std::shared_ptr<ThreadToken> thread;

  // By timeline id, the stamp that this lane's stream has been made to follow.
  // Used by the exchange alone, which needs no lock for it.
  std::unordered_map<std::uint64_t, std::uint64_t> follows;
  std::uint64_t stalls = 0;  // Its fences and waits for others' memory.
};

// One GraphScope, as pools know it.
class GraphMemory {
 public:
  explicit GraphMemory(std::uint64_t opener) : thread(opener) {}

  const std::uint64_t thread;
  std::atomic<bool> released{false};  // Publishes `devices`.
  // Where the graph may have been launched: on any stream of any of these.
  std::vector<std::shared_ptr<Timeline>> devices;
};
using Graphs = std::vector<std::shared_ptr<GraphMemory>>;

// Told of an allocation or a free with the heap's lock held, so that a trace
// has the order in which they really happened.
class Witness {
 public:
  virtual void Saw(Address address) noexcept = 0;

 protected:
  ~Witness() = default;
};

// A request, checked and rounded.
struct Need {
  std::size_t size = 0;  // Of the block, guard bytes included.
  std::size_t used = 0;  // What it adds to the bytes in use.
  std::size_t alignment = kMinAlignment;
  // Unrounded, for `direct`: what cudaMalloc or cudaMallocPitch is asked for.
  std::size_t row_bytes = 0;
  std::size_t rows = 1;
  bool idle = false;  // Stream order will not do: no work may be using it.
  std::uint32_t tag = 0;
  Witness* witness = nullptr;
};

}  // namespace cucache::detail
