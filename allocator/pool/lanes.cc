#include "pool/lanes.h"

namespace cucache::detail {

bool Lane::Follows(const Timeline& other, std::uint64_t stamp) const {
  if (other.Finished(stamp)) return true;
  // Threads share a timeline, but perhaps not a stream, and so may all the
  // streams of a device.
  if (&other == timeline.get() && RoleOf(key) != Role::kThread &&
      other.role() != Role::kDevice) {
    return true;
  }
  const auto fence = fenced.find(other.key());
  return fence != fenced.end() && stamp <= fence->second;
}

Lane* Lanes::Search(StreamKey key) {
  if (key == kIdleKey) return &idle_;
  if (searched_ != nullptr && searched_->key == key) return searched_;
  const auto found = by_key_.find(key);
  return searched_ = found != by_key_.end() ? found->second.lane : nullptr;
}

Lane& Lanes::Make(StreamKey key, Timeline* timeline) {
  // Whatever may throw comes first.
  if (spares_.empty()) spares_.push_back(std::make_unique<Lane>(key));
  of_streams_.reserve(std::bit_ceil(of_streams_.size() + 1));
  by_key_[key] = {spares_.back().get(), 0};

  Lane& lane = *of_streams_.emplace_back(std::move(spares_.back()));
  spares_.pop_back();
  lane.key = key;
  lane.earliest = UINT64_MAX;
  lane.latest = 0;
  lane.timeline = timeline->shared_from_this();
  return lane;
}

void Lanes::DropEmpty(StreamKey keep) {
  spares_.reserve(kSpares);
  for (std::unique_ptr<Lane>& lane : of_streams_) {
    if (lane->bytes() != 0 || lane->key == keep) continue;
    Slot& slot = slots_[SlotOf(by_key_.extract(lane->key).mapped().name)];
    if (slot.lane == lane.get()) slot = {};
    last_ = {};
    searched_ = nullptr;
    lane->timeline.reset();
    lane->fenced.clear();
    if (spares_.size() < kSpares) spares_.push_back(std::move(lane));
    lane.reset();
  }
  std::erase(of_streams_, nullptr);
}

void Lanes::Publish(StreamKey name, Lane& lane) {
  Slot& slot = slots_[SlotOf(name)];
  if (&lane != &idle_) by_key_.at(lane.key).name = name;
  last_ = slot = {name, &lane};
}

void Lanes::UnpublishAll() {
  last_ = {};
  slots_ = {};
}

std::size_t Lanes::host_bytes() const {
  return (of_streams_.size() + spares_.size()) *
         (sizeof(Lane) + sizeof(FreeSpans));
}

}  // namespace cucache::detail
