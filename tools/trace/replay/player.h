#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cucache/allocator.h"
#include "trace/replay/simulated_device.h"
#include "trace/replay/thread_turns.h"
#include "trace/trace.h"

namespace cucache::trace {

// A request of the trace's that ran out of memory in a replay.
class DoesNotFit : public OutOfMemory {
 public:
  DoesNotFit(const std::string& message, std::size_t event)
      : OutOfMemory(message), event_(event) {}

  std::size_t event() const { return event_; }  // Into Trace::events.

 private:
  std::size_t event_;
};

// Makes a trace's calls on an allocator: each on its thread, its stream (as a
// cucache::Stream) and its device.
class Player {
 public:
  // A trace does not say when its streams were destroyed. Up to this many are
  // taken to last; more come from a program that makes and drops them.
  static constexpr std::size_t kMaxLastingStreams = 256;

  // Called between events, on any thread but never two at once, with the number
  // played. Returns the greater number at which to be called next.
  using Pause = std::function<std::size_t(std::size_t played)>;

  // `devices` has the device that stands for each of the trace's pools. Tags
  // take time, and show only in the allocator's own reports and recordings. The
  // limits are those that the recorded program set.
  Player(const Trace& trace, CuMemoryAllocator& allocator,
         std::vector<int> devices, bool with_tags, bool with_limits);
  Player(const Player&) = delete;
  Player& operator=(const Player&) = delete;
  ~Player() { EndGraphs(); }

  // Plays every event, after freeing what an earlier pass left live. `pause` is
  // first called with 0. Throws DoesNotFit.
  void Play(const Pause& pause);

  // Of the live block in that slot.
  const void* Pointer(std::uint32_t slot) const { return pointers_[slot]; }

  // In the calls themselves: not in pauses, nor in waking threads.
  std::chrono::nanoseconds time() const { return time_; }

 private:
  struct Graph {
    explicit Graph(CuMemoryAllocator& allocator) : pool(allocator) {}

    GraphPool pool;
    std::map<std::uint32_t, GraphScope> scopes;  // By number.
  };

  void PlayEvents(std::span<const Event> events);
  void PlayOther(const Event& event);
  void PlayScope(const Event& event);
  void EndGraphs();
  void MakeCurrent(const Event& event);
  void* Allocate(const Event& event);
  StreamRef StreamOf(const Event& event);
  StreamHandle RawStreamOf(const Event& event);

  const Trace& trace_;
  CuMemoryAllocator& allocator_;
  const std::vector<int> devices_;
  const bool with_tags_;
  const bool with_limits_;
  SimulatedDevice* const simulated_;  // Null on any other driver.
  bool one_device_ = true;
  int plain_pool_ = -1;  // The one that Malloc serves from, if any.
  std::vector<std::optional<Stream>> streams_;      // By Event::stream.
  std::vector<std::shared_ptr<void>> raw_streams_;  // Likewise.
  // Likewise; empty unless each stream is to end after its last event.
  std::vector<const Event*> last_uses_;
  std::map<std::uint64_t, Graph> graphs_;  // By number.
  std::vector<void*> pointers_;            // By slot.
  ThreadTurns turns_;
  bool played_ = false;
  std::chrono::nanoseconds time_{0};
};

}  // namespace cucache::trace
