#include "driver/sim/race_detector.h"

#include <algorithm>
#include <iterator>

namespace cucache::detail::sim {

void RaceDetector::Add(const Use& use, const Position& position) {
  if (const std::string other = Conflict(use, position); !other.empty()) {
    log_.Add(Violation::Kind::kRace,
             "a " + Describe(use) + " on stream " +
                 std::to_string(position.last.timeline) +
                 " is not ordered after " + other);
  }
  const Address start = AddressOf(use.pointer);
  const Address end = start + use.bytes;
  if (use.write) {
    Erase(start, end);
    ranges_.emplace(start, Range{end, position.last, {}});
  } else {
    AddRead(start, end, position);
  }
  if (ranges_.size() > sweep_at_) ForgetFinished();
}

void RaceDetector::CheckHost(const Use& use) {
  if (const std::string other = Conflict(use, {}); !other.empty()) {
    log_.Add(Violation::Kind::kRace,
             "the host's " + Describe(use) + " does not wait for " + other);
  }
}

void RaceDetector::Retire(const void* pointer, std::size_t bytes) {
  const std::string other = Conflict(Simulator::Writes(pointer, bytes), {});
  if (!other.empty()) {
    log_.Add(Violation::Kind::kUseAfterRelease,
             std::to_string(bytes) + " bytes at " + Hex(pointer) +
                 " went back to the driver during " + other);
  }
  Erase(AddressOf(pointer), AddressOf(pointer) + bytes);
}

std::string RaceDetector::Conflict(const Use& use,
                                   const Position& position) const {
  const auto unordered = [&](Ticket other) {
    return !position.Follows(other) && !work_.Finished(other);
  };
  const Address start = AddressOf(use.pointer);
  auto it = ranges_.upper_bound(start);
  if (it != ranges_.begin() && std::prev(it)->second.end > start) --it;
  for (; it != ranges_.end() && it->first < start + use.bytes; ++it) {
    const Range& range = it->second;
    const auto describe = [&](Ticket other, bool write) {
      return "an unfinished " +
             Describe({PointerTo(it->first), range.end - it->first, write}) +
             " on stream " + std::to_string(other.timeline);
    };
    if (unordered(range.write)) return describe(range.write, true);
    if (!use.write) continue;
    const auto read = std::ranges::find_if(range.reads, unordered);
    if (read != range.reads.end()) return describe(*read, false);
  }
  return "";
}

void RaceDetector::AddRead(Address start, Address end,
                           const Position& position) {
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

void RaceDetector::Erase(Address start, Address end) {
  const auto last = Split(end);
  ranges_.erase(Split(start), last);
}

RaceDetector::Ranges::iterator RaceDetector::Split(Address address) {
  const auto next = ranges_.lower_bound(address);
  if (next == ranges_.begin()) return next;
  Range& before = std::prev(next)->second;
  if (before.end <= address) return next;
  const auto tail = ranges_.emplace_hint(next, address, before);
  before.end = address;
  return tail;
}

void RaceDetector::ForgetFinished() {
  const auto finished = [&](Ticket work) { return work_.Finished(work); };
  std::erase_if(ranges_, [&](const auto& entry) {
    return finished(entry.second.write) &&
           std::ranges::all_of(entry.second.reads, finished);
  });
  sweep_at_ = 2 * ranges_.size() + 1024;
}

}  // namespace cucache::detail::sim
