#include "trace/replay/whole.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace cucache::trace {
namespace {

// A trace with the same pools and streams, to which events are added one by
// one. It keeps the peaks, and numbers the threads in order of first use.
class Retelling {
 public:
  Retelling(const Trace& from, std::size_t events)
      : live_(from.pools.size()), threads_(from.threads, kUnseen) {
    trace_.name = from.name;
    trace_.format = from.format;
    trace_.program = from.program;
    trace_.has_graphs = from.has_graphs;
    trace_.pools = from.pools;
    trace_.stream_devices = from.stream_devices;
    trace_.events.reserve(events);
    trace_.threads = 0;
    for (TracePool& pool : trace_.pools) {
      pool.peak_live_bytes = 0;
      pool.peak_event = 0;
    }
  }

  Trace& trace() { return trace_; }

  void Add(Event event) {
    std::uint32_t& thread = threads_[event.thread];
    if (thread == kUnseen) thread = trace_.threads++;
    event.thread = thread;
    if (!event.has_block()) return trace_.events.push_back(event);
    if (event.slot >= trace_.slots) {
      trace_.slots = event.slot + 1;
      allocations_.resize(trace_.slots, kUnseen);
    }
    TracePool& pool = trace_.pools[event.pool];
    std::uint64_t& live = live_[event.pool];
    if (event.op == Op::kAlloc) {
      allocations_[event.slot] = trace_.events.size();
      live += event.live_bytes();
    } else if (event.op == Op::kFree) {
      allocations_[event.slot] = kUnseen;
      live -= event.live_bytes();
    }
    if (live > pool.peak_live_bytes) {
      pool.peak_live_bytes = live;
      pool.peak_event = trace_.events.size();
    }
    trace_.events.push_back(event);
  }

  Trace Finish() {
    trace_.threads = std::max(trace_.threads, 1U);
    for (const std::uint32_t index : allocations_) {
      if (index == kUnseen) continue;
      trace_.leftovers.emplace_back(trace_.events[index]).op = Op::kFree;
    }
    for (const TracePool& pool : trace_.pools) {
      trace_.peak_live_bytes += pool.peak_live_bytes;
    }
    return std::move(trace_);
  }

 private:
  static constexpr std::uint32_t kUnseen = ~std::uint32_t{0};

  Trace trace_;
  std::vector<std::uint64_t> live_;         // By pool.
  std::vector<std::uint32_t> threads_;      // The new numbers, by the old.
  std::vector<std::uint32_t> allocations_;  // Of live blocks, by slot.
};

void AddFailure(Failure failure, std::uint32_t slot, Retelling& whole) {
  Event event = failure.request;
  if (event.live_bytes() > kLargestRealRequest) {
    whole.trace().merge_warnings.push_back(fmt::format(
        "a request for {} failed; no device is that large, so its size is "
        "taken for a bug and needed_bytes leaves it out",
        FormatBytes(event.live_bytes())));
    return;
  }
  failure.event = whole.trace().events.size();
  whole.trace().failures.push_back(failure);
  event.slot = slot;
  whole.Add(event);
  event.op = Op::kFree;
  whole.Add(event);
}

// Moves the times, and each change in the bytes reserved, to their places among
// the merged events.
void Renumber(const Trace& recorded, const std::vector<std::size_t>& added,
              Trace& whole) {
  const auto move = [&](std::size_t& event) {
    const auto aside =
        std::ranges::lower_bound(recorded.asides, event, {}, &Aside::before);
    if (event != 0) event += added[aside - recorded.asides.begin()];
  };
  for (Tick& tick : whole.ticks) move(tick.event);
  for (TracePool& pool : whole.pools) {
    for (TracePool::Reserved& change : pool.reserved) move(change.event);
  }
}

}  // namespace

std::optional<Trace> WholeProgram(const Trace& recorded) {
  if (recorded.older.empty() && recorded.asides.empty()) return std::nullopt;
  Retelling whole(recorded, recorded.older.size() + recorded.events.size() +
                                2 * recorded.asides.size());
  Trace& trace = whole.trace();
  trace.tags = recorded.tags;
  trace.tag_stacks = recorded.tag_stacks;
  trace.stacks = recorded.stacks;
  trace.frames = recorded.frames;
  trace.ticks = recorded.ticks;
  trace.first_recorded = recorded.older.size();

  // The slots: the recorded blocks', one for a failed request, the older ones'.
  const auto add_older = [&](Event event) {
    event.slot += recorded.slots + 1;
    whole.Add(event);
  };
  // Their order is unknown. Those that outlive the recording go first, as a
  // program's lasting blocks mostly do.
  std::vector<bool> freed(recorded.older.size());
  for (const Aside& aside : recorded.asides) {
    if (aside.event.op == Op::kFree) freed[aside.event.slot] = true;
  }
  for (const bool is_freed : {false, true}) {
    for (const Event& block : recorded.older) {
      if (freed[block.slot] == is_freed) add_older(block);
    }
  }

  std::size_t next = 0;
  std::vector<std::size_t> added{trace.events.size()};  // Before each aside.
  for (const Aside& aside : recorded.asides) {
    while (next < aside.before) whole.Add(recorded.events[next++]);
    if (aside.event.op == Op::kFree) {
      add_older(aside.event);
    } else {
      AddFailure(recorded.failures[aside.event.slot], recorded.slots, whole);
    }
    added.push_back(trace.events.size() - next);
  }
  while (next < recorded.events.size()) whole.Add(recorded.events[next++]);
  Renumber(recorded, added, trace);
  return whole.Finish();
}

Trace OnlyPool(const Trace& trace, std::size_t pool) {
  Retelling part(trace, std::ranges::count(trace.events, pool, &Event::pool));
  for (Event event : trace.events) {
    event.tag = 0;
    if (event.pool == pool || event.pool == kEveryPool) part.Add(event);
  }
  return part.Finish();
}

}  // namespace cucache::trace
