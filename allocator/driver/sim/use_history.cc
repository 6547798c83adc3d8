#include "driver/sim/use_history.h"

#include <algorithm>
#include <iterator>

namespace cucache::detail::sim {

std::optional<UseHistory::Entry> UseHistory::Conflict(
    Address start, std::size_t bytes, bool write,
    const Position& position) const {
  const auto unordered = [&](Ticket other) {
    return !position.Follows(other) && !work_.Finished(other);
  };
  auto it = ranges_.upper_bound(start);
  if (it != ranges_.begin() && std::prev(it)->second.end > start) --it;
  for (; it != ranges_.end() && it->first < start + bytes; ++it) {
    const auto& [at, range] = *it;
    if (unordered(range.write)) {
      return Entry{at, range.end - at, true, range.write};
    }
    if (!write) continue;
    const auto read = std::ranges::find_if(range.reads, unordered);
    if (read != range.reads.end()) {
      return Entry{at, range.end - at, false, *read};
    }
  }
  return std::nullopt;
}

void UseHistory::Add(Address start, std::size_t bytes, bool write,
                     const Position& position) {
  const Address end = start + bytes;
  if (write) {
    Erase(start, end);
    ranges_.emplace(start, Range{end, position.last, {}});
  } else {
    AddRead(start, end, position);
  }
  if (ranges_.size() > sweep_at_) ForgetFinished();
}

void UseHistory::AddRead(Address start, Address end, const Position& position) {
  Split(end);
  auto it = Split(start);
  for (Address at = start; at < end; at = it->second.end, ++it) {
    if (it == ranges_.end() || it->first > at) {
      const Address gap_end =
          it == ranges_.end() ? end : std::min(end, it->first);
      it = ranges_.emplace_hint(it, at, Range{gap_end, {}, {}});
    }
    std::vector<Ticket>& reads = it->second.reads;
    // Whatever follows this read follows the reads that this one does.
    std::erase_if(reads, [&](Ticket other) {
      return position.Follows(other) || work_.Finished(other);
    });
    reads.push_back(position.last);
  }
}

void UseHistory::Erase(Address start, Address end) {
  const auto last = Split(end);
  ranges_.erase(Split(start), last);
}

UseHistory::Ranges::iterator UseHistory::Split(Address address) {
  const auto next = ranges_.lower_bound(address);
  if (next == ranges_.begin()) return next;
  Range& before = std::prev(next)->second;
  if (before.end <= address) return next;
  const auto tail = ranges_.emplace_hint(next, address, before);
  before.end = address;
  return tail;
}

void UseHistory::ForgetFinished() {
  const auto finished = [&](Ticket work) { return work_.Finished(work); };
  std::erase_if(ranges_, [&](const auto& entry) {
    return finished(entry.second.write) &&
           std::ranges::all_of(entry.second.reads, finished);
  });
  sweep_at_ = 2 * ranges_.size() + 1024;
}

}  // namespace cucache::detail::sim
