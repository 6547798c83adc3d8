// The model follows the behaviour of PyTorch 2.x. Each stream has one range of
// addresses for small requests and one for large. A request takes the smallest
// free block that holds it, or else pages are mapped at the lowest address
// where it fits. Pages are unmapped only when memory runs out.
#include "trace/diagnose/expandable.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

namespace cucache::trace {
namespace {

class ExpandableSegment {
 public:
  explicit ExpandableSegment(std::uint64_t page) : page_(page) {
    Put(0, std::uint64_t{1} << 62, kUnmapped);
  }

  std::uint64_t mapped() const { return mapped_; }

  // Gives the address, unless it would take more than `room` new bytes.
  std::optional<std::uint64_t> Allocate(std::uint64_t bytes,
                                        std::uint64_t room) {
    std::optional<std::uint64_t> address = BestFit(bytes);
    if (!address) address = Expand(bytes, room);
    if (address) Change(*address, *address, bytes, kLive);
    return address;
  }

  void Free(std::uint64_t address) {
    Change(address, address, runs_.at(address).bytes, kFree);
  }

  void UnmapFreePages() {
    for (const auto& [bytes, address] : std::set(free_)) {
      const std::uint64_t start = WholePages(address);
      const std::uint64_t end = (address + bytes) / page_ * page_;
      if (start >= end) continue;
      Change(address, start, end - start, kUnmapped);
      mapped_ -= end - start;
    }
  }

 private:
  enum State { kLive, kFree, kUnmapped };
  struct Run {
    std::uint64_t bytes;
    State state;
  };

  std::uint64_t WholePages(std::uint64_t bytes) const {
    return (bytes + page_ - 1) / page_ * page_;
  }

  // A block that can grow counts as the size to which it can.
  std::optional<std::uint64_t> BestFit(std::uint64_t bytes) const {
    const auto grown = [&](auto block) {
      const Run& next = runs_.at(block->second + block->first);
      return block->first + (next.state == kUnmapped ? next.bytes : 0);
    };
    auto best = free_.lower_bound({bytes, 0});
    if (best == free_.end()) return std::nullopt;
    while (std::next(best) != free_.end() &&
           grown(std::next(best)) < grown(best)) {
      ++best;
    }
    return best->second;
  }

  // The first unmapped run, with any free one before it, that begins `bytes` of
  // addresses without a live block. The last always does.
  std::uint64_t FirstOpening(std::uint64_t bytes) const {
    for (auto hole = unmapped_.begin();; ++hole) {
      auto run = runs_.find(*hole);
      if (run != runs_.begin() && std::prev(run)->second.state == kFree) --run;
      const std::uint64_t start = run->first;
      for (; run->second.state != kLive; ++run) {
        if (run->first + run->second.bytes - start >= bytes) return start;
      }
    }
  }

  std::optional<std::uint64_t> Expand(std::uint64_t bytes, std::uint64_t room) {
    const std::uint64_t start = FirstOpening(bytes);
    const std::uint64_t end = WholePages(start + bytes);
    std::uint64_t hole = 0;
    while (unmapped_.lower_bound(start) != unmapped_.end() &&
           (hole = *unmapped_.lower_bound(start)) < end) {
      const std::uint64_t more = std::min(runs_.at(hole).bytes, end - hole);
      if (more > room) return std::nullopt;
      room -= more;
      mapped_ += more;
      Change(hole, hole, more, kFree);
    }
    return start;
  }

  // Gives a part of the run at `run` another state.
  void Change(std::uint64_t run, std::uint64_t start, std::uint64_t bytes,
              State state) {
    const Run old = Take(run);
    Put(run, start - run, old.state);
    Put(start + bytes, run + old.bytes - start - bytes, old.state);
    Put(start, bytes, state);
  }

  Run Take(std::uint64_t address) {
    const Run run = runs_.extract(address).mapped();
    if (run.state == kFree) free_.erase({run.bytes, address});
    if (run.state == kUnmapped) unmapped_.erase(address);
    return run;
  }

  // It merges with neighbours in the same state.
  void Put(std::uint64_t address, std::uint64_t bytes, State state) {
    if (bytes == 0) return;
    const auto joins = [&](auto run) {
      return state != kLive && run->second.state == state;
    };
    if (const auto next = runs_.find(address + bytes);
        next != runs_.end() && joins(next)) {
      bytes += Take(next->first).bytes;
    }
    if (auto last = runs_.lower_bound(address);
        last != runs_.begin() && joins(--last) &&
        last->first + last->second.bytes == address) {
      address = last->first;
      bytes += Take(address).bytes;
    }
    runs_[address] = {bytes, state};
    if (state == kFree) free_.emplace(bytes, address);
    if (state == kUnmapped) unmapped_.insert(address);
  }

  const std::uint64_t page_;
  std::uint64_t mapped_ = 0;
  std::map<std::uint64_t, Run> runs_;  // By address, with no gaps.
  std::set<std::pair<std::uint64_t, std::uint64_t>> free_;  // Size, address.
  std::set<std::uint64_t> unmapped_;
};

}  // namespace

std::optional<std::uint64_t> ReservedIfExpandable(const Trace& trace,
                                                  std::size_t pool,
                                                  std::uint64_t room) {
  constexpr std::uint64_t kRounding = 512;
  constexpr std::uint64_t kLargestSmall = 1 << 20;
  constexpr std::uint64_t kSmallPage = 2 << 20;
  constexpr std::uint64_t kLargePage = 20 << 20;
  // By stream and page.
  std::map<std::pair<std::uint32_t, std::uint64_t>, ExpandableSegment> segments;
  std::vector<std::pair<ExpandableSegment*, std::uint64_t>> blocks(trace.slots);
  std::uint64_t reserved = 0;
  std::uint64_t most = 0;
  for (const Event& event : trace.events) {
    if (event.pool != pool || event.op > Op::kFree || event.bytes == 0) {
      continue;
    }
    auto& [segment, address] = blocks[event.slot];
    if (event.op == Op::kFree) {
      segment->Free(address);
      continue;
    }
    const std::uint64_t bytes =
        (event.live_bytes() + kRounding - 1) / kRounding * kRounding;
    const std::uint64_t page = bytes <= kLargestSmall ? kSmallPage : kLargePage;
    ExpandableSegment& chosen =
        segments.try_emplace({event.stream, page}, page).first->second;
    const auto allocate = [&] {
      const std::uint64_t others = reserved - chosen.mapped();
      const auto placed = chosen.Allocate(bytes, room - reserved);
      reserved = others + chosen.mapped();
      return placed;
    };
    std::optional<std::uint64_t> placed = allocate();
    if (!placed) {
      reserved = 0;
      for (auto& [key, each] : segments) {
        each.UnmapFreePages();
        reserved += each.mapped();
      }
      placed = allocate();
    }
    if (!placed) return std::nullopt;
    blocks[event.slot] = {&chosen, *placed};
    most = std::max(most, reserved);
  }
  return most;
}

}  // namespace cucache::trace
