#include "segment_spans.h"

#include <algorithm>
#include <iterator>

namespace cucache::pytorch {

PoolSpan SegmentSpans::Take(std::size_t bytes, KnownStream* stream, bool small,
                            bool whole) {
  const auto best = free_.lower_bound({stream, small, bytes, nullptr});
  if (best == free_.end()) return {};
  const PoolSpan& span = spans_.at(std::get<char*>(*best));
  if (span.segment.stream != stream || span.segment.small != small) return {};
  return Carve(span, span.address, whole ? span.bytes : bytes);
}

bool SegmentSpans::TakeAt(char* address, std::size_t bytes,
                          const KnownStream* stream) {
  const auto after = spans_.upper_bound(address);
  if (after == spans_.begin()) return false;
  const PoolSpan& span = std::prev(after)->second;
  const auto offset = static_cast<std::size_t>(address - span.address);
  if (span.taken || span.segment.stream != stream || offset > span.bytes ||
      bytes > span.bytes - offset) {
    return false;
  }
  Carve(span, address, bytes);
  return true;
}

void SegmentSpans::Give(char* address) {
  const auto given = spans_.find(address);
  PoolSpan merged = given->second;
  const auto absorb = [&](std::map<char*, PoolSpan>::iterator neighbour) {
    const PoolSpan& span = neighbour->second;
    if (span.taken || span.segment.address != merged.segment.address) return;
    merged.address = std::min(merged.address, span.address);
    merged.bytes += span.bytes;
    free_.erase(FitOf(span));
    spans_.erase(neighbour);
  };
  if (given != spans_.begin()) absorb(std::prev(given));
  if (std::next(given) != spans_.end()) absorb(std::next(given));
  spans_.erase(given);
  AddFree(merged.address, merged.bytes, merged.segment);
}

std::vector<PoolSegment> SegmentSpans::RemoveIdle() {
  std::vector<PoolSegment> idle;
  for (const auto& [address, span] : spans_) {
    if (span.taken || span.bytes != span.segment.bytes) continue;
    free_.erase(FitOf(span));
    idle.push_back(span.segment);
  }
  for (const PoolSegment& segment : idle) spans_.erase(segment.address);
  return idle;
}

void SegmentSpans::AddFree(char* address, std::size_t bytes,
                           const PoolSegment& segment) {
  if (bytes == 0) return;
  free_.insert(FitOf(spans_[address] = {address, bytes, false, segment}));
}

PoolSpan SegmentSpans::Carve(PoolSpan from, char* address, std::size_t bytes) {
  free_.erase(FitOf(from));
  char* const end = address + bytes;
  AddFree(from.address, address - from.address, from.segment);
  AddFree(end, from.address + from.bytes - end, from.segment);
  return spans_[address] = {address, bytes, true, from.segment};
}

}  // namespace cucache::pytorch
