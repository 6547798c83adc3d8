// Queued work, and what is ordered before what. The machine's lock is held
// throughout.
//
// Work finishes only when the host waits for it, so finished work is ordered
// before everything that follows. Only unfinished work needs a vector clock.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "driver/sim/common.h"

namespace cucache::detail::sim {

// One piece of work. Numbers rise in the order of issue, across all timelines.
struct Ticket {
  std::uint64_t timeline = 0;
  std::uint64_t number = 0;  // 0 for no work.
};

// A place in a timeline: an event's snapshot, or a stream's present end.
struct Position {
  Ticket last;
  // The latest work of other timelines that comes first, sorted by timeline.
  // It is immutable, so that recording an event copies nothing.
  std::shared_ptr<const std::vector<Ticket>> after;

  bool Follows(Ticket work) const;
};

class WorkQueue {
 public:
  // The start of a timeline that is ordered after nothing.
  Position NewTimeline() { return {{++timelines_, 0}, nullptr}; }
  // Queues `body` at `end`, which moves on.
  void Push(Position& end, int device, std::function<void()> body);
  // Orders whatever is later queued at `end` after `other`.
  void Join(Position& end, const Position& other) const;
  void JoinAll(Position& end,
               const std::map<std::uint64_t, Position>& others) const;

  bool Finished(Ticket work) const {
    return work.number < oldest_ || !items_.contains(work.number);
  }
  bool Finished(const Position& position) const;
  void Finish(const Position& position);
  void FinishDevice(int device);
  void FinishAll();
  std::size_t size() const { return items_.size(); }

 private:
  struct Item {
    Position position;
    int device;
    std::function<void()> body;
  };

  // As on a GPU, the queue is not endless. Past these the oldest work runs.
  static constexpr std::size_t kMaxItems = 1 << 16;
  static constexpr std::size_t kMaxTimelines = 1 << 10;

  void Merge(Position& end, const std::vector<Ticket>& sorted) const;
  void Collect(Ticket through, std::vector<std::uint64_t>& numbers) const;
  void Run(std::uint64_t number);
  void RunOldest();

  std::uint64_t timelines_ = 0;
  std::uint64_t issued_ = 0;
  std::uint64_t oldest_ = 0;  // No unfinished work has a lower number.
  std::unordered_map<std::uint64_t, Item> items_;
  // The unfinished work of each timeline that has any.
  std::unordered_map<std::uint64_t, std::deque<std::uint64_t>> queues_;
};

}  // namespace cucache::detail::sim
