#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cucache/allocator.h"
#include "trace/replay/relay.h"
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
  // take time, and show only in the allocator's own reports and recordings.
  Player(const Trace& trace, CuMemoryAllocator& allocator,
         std::vector<int> devices, bool with_tags);

  // Plays every event, after freeing what an earlier pass left live. `pause` is
  // first called with 0. Throws DoesNotFit.
  void Play(const Pause& pause);

  // Of the live block in that slot.
  const void* Pointer(std::uint32_t slot) const { return pointers_[slot]; }

  // In the calls themselves: not in pauses, nor in waking threads.
  std::chrono::nanoseconds time() const { return time_; }

 private:
  void PlayEvents(std::span<const Event> events);
  void* Allocate(const Event& event);
  StreamRef StreamOf(const Event& event);

  const Trace& trace_;
  CuMemoryAllocator& allocator_;
  const std::vector<int> devices_;
  const bool with_tags_;
  int plain_pool_ = -1;  // The one that Malloc serves from, if any.
  std::vector<std::optional<Stream>> streams_;  // By Event::stream.
  // Likewise; empty unless each stream is to end after its last event.
  std::vector<const Event*> last_uses_;
  std::vector<void*> pointers_;  // By slot.
  Relay relay_;
  bool played_ = false;
  std::chrono::nanoseconds time_{0};
};

}  // namespace cucache::trace
