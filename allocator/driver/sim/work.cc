#include "driver/sim/work.h"

#include <algorithm>
#include <iterator>
#include <unordered_set>

namespace cucache::detail::sim {
namespace {

// By timeline, and then the latest first.
bool Before(Ticket a, Ticket b) {
  return a.timeline != b.timeline ? a.timeline < b.timeline
                                  : a.number > b.number;
}

const std::vector<Ticket>& Predecessors(const Position& position) {
  static const auto& none = *new std::vector<Ticket>;
  return position.after ? *position.after : none;
}

}  // namespace

bool Position::Follows(Ticket work) const {
  if (work.timeline == last.timeline) return work.number <= last.number;
  if (!after) return false;
  const auto found =
      std::ranges::lower_bound(*after, work.timeline, {}, &Ticket::timeline);
  return found != after->end() && found->timeline == work.timeline &&
         found->number >= work.number;
}

void WorkQueue::Push(Position& end, int device, std::function<void()> body) {
  while (items_.size() >= kMaxItems || queues_.size() > kMaxTimelines) {
    RunOldest();
  }
  end.last.number = ++issued_;
  items_.emplace(issued_, Item{end, device, std::move(body)});
  queues_[end.last.timeline].push_back(issued_);
}

void WorkQueue::Join(Position& end, const Position& other) const {
  const bool nothing_new = (other.after == end.after || !other.after) &&
                           (Finished(other.last) || end.Follows(other.last));
  if (nothing_new) return;
  std::vector<Ticket> tickets = Predecessors(other);
  tickets.insert(std::ranges::lower_bound(tickets, other.last, Before),
                 other.last);
  Merge(end, tickets);
}

void WorkQueue::JoinAll(Position& end,
                        const std::map<std::uint64_t, Position>& others) const {
  if (others.empty()) return;
  std::vector<Ticket> tickets;
  std::unordered_set<const void*> seen;  // Most share their predecessors.
  for (const auto& [timeline, other] : others) {
    tickets.push_back(other.last);
    if (seen.insert(other.after.get()).second) {
      std::ranges::copy(Predecessors(other), std::back_inserter(tickets));
    }
  }
  std::ranges::sort(tickets, Before);
  Merge(end, tickets);
}

void WorkQueue::Merge(Position& end, const std::vector<Ticket>& sorted) const {
  std::vector<Ticket> joined;
  std::ranges::merge(Predecessors(end), sorted, std::back_inserter(joined),
                     Before);
  const auto same = [](Ticket a, Ticket b) { return a.timeline == b.timeline; };
  joined.erase(std::unique(joined.begin(), joined.end(), same), joined.end());
  std::erase_if(joined, [&](Ticket work) { return Finished(work); });
  end.after = std::make_shared<const std::vector<Ticket>>(joined);
}

bool WorkQueue::Finished(const Position& position) const {
  return Finished(position.last) &&
         std::ranges::all_of(Predecessors(position),
                             [&](Ticket work) { return Finished(work); });
}

void WorkQueue::Finish(const Position& position) {
  std::vector<std::uint64_t> numbers;
  Collect(position.last, numbers);
  for (const Ticket work : Predecessors(position)) Collect(work, numbers);
  // Work depends only on work that was issued earlier.
  std::ranges::sort(numbers);
  for (const std::uint64_t number : numbers) Run(number);
}

void WorkQueue::FinishDevice(int device) {
  std::vector<Position> ends;
  for (const auto& [timeline, queue] : queues_) {
    const Item& item = items_.at(queue.back());
    if (item.device == device) ends.push_back(item.position);
  }
  for (const Position& end : ends) {
    if (!Finished(end.last)) Finish(end);
  }
}

void WorkQueue::FinishAll() {
  while (!items_.empty()) RunOldest();
}

void WorkQueue::Collect(Ticket through,
                        std::vector<std::uint64_t>& numbers) const {
  if (Finished(through)) return;
  for (const std::uint64_t number : queues_.at(through.timeline)) {
    if (number > through.number) break;
    numbers.push_back(number);
  }
}

void WorkQueue::Run(std::uint64_t number) {
  const auto node = items_.extract(number);
  if (node.empty()) return;
  const Item& item = node.mapped();
  const auto queue = queues_.find(item.position.last.timeline);
  queue->second.pop_front();
  if (queue->second.empty()) queues_.erase(queue);
  if (item.body) item.body();
}

void WorkQueue::RunOldest() {
  while (!items_.contains(oldest_)) ++oldest_;
  Run(oldest_);
}

}  // namespace cucache::detail::sim
