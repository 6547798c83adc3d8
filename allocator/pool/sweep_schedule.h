// When a stream must look for finished work before it cuts a block, though it
// has not run out. Left alone, it would cut up memory that others' free blocks
// are about to join.
#pragma once

#include <optional>

#include "order/stream_key.h"
#include "policy/sharing.h"

namespace cucache::detail {

// Which free memory a sweep is for.
enum class Breadth {
  kHandedOver,  // What was passed between streams, and so is no stream's.
  kEverything,
};

class SweepSchedule {
 public:
  bool IsDue(StreamKey asker) const {
    return exempt_ != kEveryone && exempt_ != asker;
  }
  std::optional<Breadth> Due(StreamKey asker) const {
    if (!IsDue(asker)) return std::nullopt;
    return (holder_ != kEveryone && holder_ != asker) || crowded_
               ? Breadth::kEverything
               : Breadth::kHandedOver;
  }
  // Whether there are so many lanes that the finished ones are to be dropped.
  bool crowded() const { return crowded_; }

  void CountLanes(std::size_t lanes) {
    if (lanes <= lane_limit_) return;
    crowded_ = true;
    exempt_ = kNoOne;
  }
  // A block has been freed that belongs to no one stream.
  void CountHandedOver(std::size_t bytes, std::size_t peak) {
    handed_over_ += bytes;
    if (handed_over_ > HandedOverBudget(peak)) exempt_ = kNoOne;
  }

  void SweptHandedOver() {
    handed_over_ = 0;
    exempt_ = holder_;
  }
  // `holder` has adopted all free memory, until another stream wants some.
  void SweptEverything(std::optional<StreamKey> holder, std::size_t lanes) {
    holder_ = holder.value_or(kEveryone);
    lane_limit_ = NextLaneLimit(lanes);
    crowded_ = false;
    SweptHandedOver();
  }

 private:
  static constexpr StreamKey kEveryone = 0;
  static constexpr StreamKey kNoOne = ~StreamKey{0};

  StreamKey exempt_ = kEveryone;  // Who may cut a block without a sweep.
  StreamKey holder_ = kEveryone;
  std::size_t handed_over_ = 0;
  std::size_t lane_limit_ = NextLaneLimit(0);
  bool crowded_ = false;
};

}  // namespace cucache::detail
