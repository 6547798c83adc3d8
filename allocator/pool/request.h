// What the public calls and a pool say to each other.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

#include "order/stream_resolver.h"
#include "source/source.h"

namespace cucache::detail {

// The memory that a graph, a GraphScope or a GraphPool keeps, as pools know it.
struct GraphMemory {
  std::atomic<int> open_scopes{0};  // Those that are opening or closing too.
  std::atomic<int> owners{0};       // See api/captures.h.
  std::atomic<bool> leased{
      false};  // A GraphScope or a GraphPool is among them.
  std::atomic<bool> released{false};  // Publishes `devices`.
  // Where graphs whose end CUDA has not told may have been launched.
  std::vector<std::shared_ptr<Timeline>> devices;
};
using Graphs = std::vector<std::shared_ptr<GraphMemory>>;

inline bool AllReleased(const Graphs& graphs) {
  return std::all_of(graphs.begin(), graphs.end(),
                     [](const auto& graph) { return graph->released.load(); });
}

// If all of `graphs` have been released, adds their launches to `work`.
inline bool DependOnReleased(Prerequisites* work, const Graphs& graphs) {
  if (!AllReleased(graphs)) return false;
  for (const auto& graph : graphs) {
    for (const auto& device : graph->devices) Depend(work, *device);
  }
  return true;
}

// Appends those of `more` that `items` lacks.
template <typename Item>
void Unite(std::vector<Item>* items, const std::vector<Item>& more) {
  for (const Item& item : more) {
    if (std::find(items->begin(), items->end(), item) == items->end()) {
      items->push_back(item);
    }
  }
}

// Told of an allocation or a free with the heap's lock held, so that a trace
// has the order in which they really happened.
class HeapObserver {
 public:
  virtual void Saw(Address address) noexcept = 0;

 protected:
  ~HeapObserver() = default;
};

// A request, checked and rounded.
struct BlockRequest {
  const Caller& caller;
  std::size_t size = 0;  // Of the block, guard bytes included.
  std::size_t used = 0;  // What it adds to the bytes in use.
  std::size_t alignment = kMinAlignment;
  Shape shape{};
  // Stream order will not do: no work may be using the block.
  bool idle = false;
  // No other stream's work may be using it, even behind a fence. The pool
  // grows rather than wait for that, as under prefer=overlap.
  bool unfenced = false;
  // The hit may serve this caller from now on, under this name; or 0.
  StreamKey hit_name = 0;
  // Whose memory it may reuse, if it is made within a capture.
  const Graphs* graphs = nullptr;
  std::uint32_t tag = 0;
  HeapObserver* observer = nullptr;

  // Whether it stands for cudaMalloc, which never waits for the device.
  bool streamless() const { return caller.role() == Role::kIdle; }
  // The stream whose own free memory it may use as it is.
  StreamKey asker() const { return idle ? kIdleKey : caller.key; }
};

// Who uses a live block, besides the streams that take and free it.
struct BlockUsers {
  struct Reader {
    std::shared_ptr<Timeline> timeline;
    StreamHandle raw;  // For Role::kRaw, which must live until Free.

    bool operator==(const Reader&) const = default;
  };
  std::vector<Reader> readers{};  // From RecordStream.
  Graphs graphs{};                // Which have its address baked in.
  std::uint64_t capture = 0;      // In which it was allocated, if any.
  // Its exact size, if it has been filled or given a guard.
  std::size_t checked_bytes = 0;
};

// A live block, as Free finds it.
struct LiveBlock {
  StreamKey taker = 0;
  std::size_t size = 0;
  std::size_t used = 0;
  std::uint32_t tag = 0;
  bool stitched = false;
  BlockUsers users;
};

// What must be over before a freed block serves anyone. With none of it, the
// block goes to the cache of `caller`.
struct Destination {
  Caller caller{};
  Prerequisites after{};  // If there are any, the caller's work is among them.
  Graphs graphs{};
  // Who may have it back before those graphs are released.
  enum class Reuse { kNone, kThisBranch, kLaterGraphs } reuse = Reuse::kNone;
  StreamKey hit_name = 0;
  HeapObserver* observer = nullptr;

  // Whether it is to be held back until its device has been waited for.
  bool deferred() const { return caller.key == kDeviceKey; }
};

// What a heap did with a pointer.
enum class Freed {
  kNo,
  kYes,
  kWaitIsDue,  // Yes, and the caller is to call Pool::WaitForHeldBack.
};

// A block that is no one's until some work has finished.
struct Pending {
  Block* block = nullptr;
  Prerequisites after{};
  StreamKey home = 0;     // If not 0, the one stream that may have it then.
  bool deferred = false;  // Only Free, or a pool in need, waits for it.
};

}  // namespace cucache::detail
