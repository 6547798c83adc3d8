// The free memory of a pool, divided among the streams that may use it.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <unordered_map>
#include <vector>

#include "core/free_spans.h"
#include "core/mru_cache.h"
#include "order/timeline.h"

namespace cucache::detail {

// The memory that one stream freed, and so may use again with no CUDA call.
struct Lane {
  explicit Lane(StreamKey its_key) : key(its_key) {}

  std::size_t bytes() const { return cache.bytes() + spans->bytes(); }
  // The stamp for what its stream has freed so far.
  std::uint64_t now() const { return timeline ? timeline->now() : 0; }
  // Whether its stream's next work is sure to come after that of `other` up to
  // `stamp`.
  bool Follows(const Timeline& other, std::uint64_t stamp) const;
  // Returns `stamp`, which spans are about to be given.
  std::uint64_t Expect(std::uint64_t stamp) {
    earliest = std::min(earliest, stamp);
    latest = std::max(latest, stamp);
    return stamp;
  }

  MruCache cache;
  StreamKey key;
  // Apart, so that two lanes can exchange them all at once.
  std::unique_ptr<FreeSpans> spans = std::make_unique<FreeSpans>();
  // On which its spans are stamped. Null if no work uses its memory.
  std::shared_ptr<Timeline> timeline;
  // Bounds on those stamps, which spare a sweep from looking at them.
  std::uint64_t earliest = UINT64_MAX;
  std::uint64_t latest = 0;
  // By timeline, the stamp that its stream has been made to wait for.
  std::unordered_map<StreamKey, std::uint64_t> fenced;
};

// A lane exists only while it may have memory, so no one keeps a pointer to one
// outside the heap's lock.
class Lanes {
 public:
  // Memory whose work is known to have finished, which is everyone's.
  Lane& idle() { return idle_; }
  const Lane& idle() const { return idle_; }
  // The others, oldest first.
  const std::vector<std::unique_ptr<Lane>>& of_streams() const {
    return of_streams_;
  }

  // The idle lane, and then those.
  template <typename Visit>
  void ForEach(Visit visit) {
    visit(idle_);
    for (const auto& lane : of_streams_) visit(*lane);
  }

  Lane* Find(StreamKey key) {
    // Most lanes are named by their key.
    Lane* lane = Named(key);
    return lane != nullptr && lane->key == key ? lane : Search(key);
  }
  // Makes it if there is none.
  Lane& Of(StreamKey key, Timeline* timeline) {
    Lane* lane = Find(key);
    return lane != nullptr ? *lane : Make(key, timeline);
  }
  // Drops those with no memory, but for `keep`.
  void DropEmpty(StreamKey keep);

  // The hit's look-up. It knows only the names that were published, and forgets
  // one when another takes its slot. No name is 0.
  Lane* Named(StreamKey name) {
    if (last_.name != name) [[unlikely]] {
      const Slot& slot = slots_[SlotOf(name)];
      if (slot.name != name) return nullptr;
      last_ = slot;
    }
    if (last_.lane == nullptr) __builtin_unreachable();
    return last_.lane;
  }
  void Publish(StreamKey name, Lane& lane);
  void UnpublishAll();

  std::size_t host_bytes() const;

 private:
  struct Slot {
    StreamKey name = ~StreamKey{0};
    Lane* lane = nullptr;
  };
  static constexpr std::size_t kSlots = 256;
  // Enough to spare streams that take turns the cost of clearing a lane.
  static constexpr std::size_t kSpares = 4;

  static std::size_t SlotOf(StreamKey name) { return SerialOf(name) % kSlots; }

  Lane* Search(StreamKey key);
  Lane& Make(StreamKey key, Timeline* timeline);

  Slot last_;  // A copy of the one that was last found.
  std::array<Slot, kSlots> slots_{};
  Lane idle_{kIdleKey};
  std::vector<std::unique_ptr<Lane>> of_streams_;
  std::vector<std::unique_ptr<Lane>> spares_;
  struct Entry {
    Lane* lane;
    StreamKey name;  // Under which it was last published.
  };
  std::unordered_map<StreamKey, Entry> by_key_;
  // The last that Search found. With observers, every call searches.
  Lane* searched_ = nullptr;
};

}  // namespace cucache::detail
