// Sharing: how streams that want the same memory get on. Each rule is about a
// rate, so none holds for good: it lapses when its cause does.
#pragma once

#include <algorithm>
#include <cstdint>

#include "policy/policy.h"
#include "policy/tuning.h"

namespace cucache::detail {

// Tells whether something has been happening more than once an interval, beyond
// a first burst. Time is a pool's count of calls.
class Rate {
 public:
  // Once it is high, it stays so for `memory` after each event.
  constexpr Rate(std::uint64_t interval, std::uint64_t burst,
                 std::uint64_t memory)
      : interval_(interval), tolerance_(interval * burst), memory_(memory) {}

  void Count(std::uint64_t now) {
    booked_ = std::min(std::max(booked_, now), now + tolerance_) + interval_;
    if (booked_ > now + tolerance_ || High(now)) high_until_ = now + memory_;
  }
  bool High(std::uint64_t now) const { return now < high_until_; }
  void Reset() { booked_ = high_until_ = 0; }

 private:
  std::uint64_t interval_;
  std::uint64_t tolerance_;
  std::uint64_t memory_;
  std::uint64_t booked_ = 0;  // Each event books an interval from here on.
  std::uint64_t high_until_ = 0;
};

// Counts fences and waits for memory that another stream is using. The host
// sees such streams take turns with one block, but on the device they need one
// each. So while this is high, their work in flight is allowed for.
inline constexpr Rate kStalls(tuning::kStallInterval, tuning::kStallBurst,
                              tuning::kStallMemory);

// Decides between two ways for streams to share memory whose work has finished.
// Either one arena passes whole from each stream to the next, so that blocks
// are placed as a lone stream would place them, at the price of an event at
// each change of turn. Or each stream takes what it needs, keeps it, and soon
// makes no CUDA call at all, at the price of scattered memory.
class Turns {
 public:
  // The stream in search of memory is another than the last.
  void Changed(std::uint64_t now) { changes_.Count(now); }
  void Grew(std::uint64_t now, std::size_t held) {
    if (held >= tuning::kPoolWorthTurns) {
      growing_until_ = now + tuning::kSettling;
    }
  }
  void Collided(std::uint64_t now) {
    parallel_until_ = now + tuning::kSettling;
  }

  // Long turns are cheap. Short ones are paid for while the pool is still
  // finding its size, unless threads are running at once and would queue for
  // them.
  bool ShareOneArena(std::uint64_t now) const {
    return !changes_.High(now) ||
           (now < growing_until_ && now >= parallel_until_);
  }

 private:
  Rate changes_{tuning::kTurnLength, tuning::kTurnBurst, tuning::kTurnMemory};
  std::uint64_t growing_until_ = 0;
  std::uint64_t parallel_until_ = 0;
};

// How many bytes may be handed over between streams before their work is asked
// about. Like a cache they are kept from the arena, and harm it likewise.
inline std::size_t HandedOverBudget(std::size_t peak) {
  return peak / tuning::kHandedOverShare;
}

// What deferred frees may hold back before the device is waited for. Until then
// blocks are cut from whatever else is free, which spoils it for larger ones,
// so the wait comes well before the factor would force it. A program whose
// blocks are each larger than this waits at every free, as cudaFree does.
inline std::size_t HeldBackBudget(const Accounts& accounts) {
  const double room = accounts.budget.factor() - 1;
  return std::max(Scale(accounts.peak, room / tuning::kHeldBackShare),
                  tuning::kLeastHeldBack);
}

// The number of streams' lists at which the finished ones are next dropped,
// when `kept` are left.
inline std::size_t NextLaneLimit(std::size_t kept) {
  return std::max(tuning::kLanes, 2 * kept);
}

}  // namespace cucache::detail
