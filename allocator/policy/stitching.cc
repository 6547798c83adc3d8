#include "policy/stitching.h"

#include <algorithm>

#include "policy/tuning.h"

namespace cucache::detail {
namespace {

// The free range that has `address`, or an empty one.
Range FreeAt(FreeRanges free, Address address) {
  const auto after = std::partition_point(
      free.begin(), free.end(),
      [&](const Range& range) { return range.end() <= address; });
  return after != free.end() && after->address <= address ? *after : Range{};
}

// A chunk of which only one end is free.
struct FreeEnd {
  Range chunk;
  std::size_t bytes = 0;
};

}  // namespace

std::optional<std::size_t> FindInView(std::span<const Range> runs,
                                      FreeRanges free, std::size_t size,
                                      std::size_t alignment) {
  std::size_t start = 0;   // Of the free stretch that reaches this run.
  std::size_t offset = 0;  // Of this run.
  for (const Range& run : runs) {
    const std::size_t end = offset + run.size;
    // A block that lies within one run would have been found in the arena.
    const std::size_t head =
        start < offset ? Minus(FreeAt(free, run.address).end(), run.address)
                       : 0;
    if (head != 0 && offset + std::min(head, run.size) >= start + size) {
      return start;
    }
    if (head < run.size && &run != &runs.back()) {
      const Range tail = FreeAt(free, run.end() - 1);
      const std::size_t bytes =
          tail.size != 0 ? std::min(run.end() - tail.address, run.size) : 0;
      start = RoundUp(end - bytes, alignment);
    }
    offset = end;
  }
  return std::nullopt;
}

ViewPlan PlanView(const Chunks& chunks, FreeRanges free, std::size_t size,
                  std::size_t alignment) {
  FreeEnd first;
  std::vector<FreeEnd> lasts;
  std::vector<Range> wholes;
  for (const Range& range : free) {
    const Range low = chunks.At(range.address);
    const Range high = chunks.At(range.end() - 1);
    if (low.size == 0) continue;  // A segment.
    if (low.address < range.address && low.end() <= range.end()) {
      const std::size_t bytes = low.end() - RoundUp(range.address, alignment);
      if (bytes > first.bytes) first = {low, bytes};
    }
    if (high.address >= range.address && high.end() > range.end()) {
      lasts.push_back({high, range.end() - high.address});
    }
    if (const Range whole = chunks.Within(range); whole.size != 0) {
      wholes.push_back(whole);
    }
  }
  FreeEnd last;
  for (const FreeEnd& end : lasts) {
    if (end.bytes > last.bytes && end.chunk.address != first.chunk.address) {
      last = end;
    }
  }
  // Largest first, so that there are few; but what a hole follows can be
  // extended, and so is kept for last.
  const auto rank = [&](const Range& run) {
    return std::pair(!chunks.holes().contains(run.end()), run.size);
  };
  std::sort(wholes.begin(), wholes.end(),
            [&](const Range& a, const Range& b) { return rank(a) > rank(b); });

  ViewPlan plan;
  const auto add = [&](Range run, std::size_t bytes) {
    if (bytes == 0 || plan.bytes >= size) return;
    plan.bytes += bytes;
    if (!plan.runs.empty() && plan.runs.back().end() == run.address) {
      plan.runs.back().size += run.size;
    } else {
      plan.runs.push_back(run);
    }
  };
  add(first.chunk, first.bytes);
  for (const Range& run : wholes) add(run, run.size);
  add(last.chunk, last.bytes);
  return plan;
}

bool ShouldStitch(const Accounts& accounts, const Shortage& shortage,
                  std::size_t stitchable, Stitching stitching) {
  const std::size_t lacking =
      RoundUp(Minus(shortage.size, stitchable), tuning::kPage);
  if (stitching == Stitching::kNever || lacking >= shortage.to_map) {
    return false;
  }
  return stitching == Stitching::kIfPossible ||
         accounts.held + shortage.to_map > HeldBeforeViews(accounts, shortage);
}

}  // namespace cucache::detail
