#include "spans.h"

#include <algorithm>
#include <iterator>

namespace cucache::pytorch {

Span Spans::Add(const Segment& segment, std::size_t bytes) {
  AddFree(segment.address, segment.bytes, segment);
  return Carve(spans_.at(segment.address), segment.address, bytes);
}

Span Spans::Take(std::size_t bytes, KnownStream* stream, bool small,
                 bool whole) {
  const auto best = free_.lower_bound({stream, small, bytes, nullptr});
  if (best == free_.end()) return {};
  const Span& span = spans_.at(std::get<char*>(*best));
  if (span.segment.stream != stream || span.segment.small != small) return {};
  return Carve(span, span.address, whole ? span.bytes : bytes);
}

bool Spans::TakeAt(char* address, std::size_t bytes) {
  const auto after = spans_.upper_bound(address);
  if (after == spans_.begin()) return false;
  const Span& span = std::prev(after)->second;
  if (span.taken || address + bytes > span.address + span.bytes) return false;
  Carve(span, address, bytes);
  return true;
}

void Spans::Give(char* address) {
  const auto given = spans_.find(address);
  Span merged = given->second;
  const auto absorb = [&](std::map<char*, Span>::iterator neighbour) {
    const Span& span = neighbour->second;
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

std::vector<Segment> Spans::RemoveIdle() {
  std::vector<Segment> idle;
  for (const auto& [address, span] : spans_) {
    if (span.taken || span.bytes != span.segment.bytes) continue;
    free_.erase(FitOf(span));
    idle.push_back(span.segment);
  }
  for (const Segment& segment : idle) spans_.erase(segment.address);
  return idle;
}

void Spans::AddFree(char* address, std::size_t bytes, const Segment& segment) {
  if (bytes == 0) return;
  free_.insert(FitOf(spans_[address] = {address, bytes, false, segment}));
}

Span Spans::Carve(Span from, char* address, std::size_t bytes) {
  free_.erase(FitOf(from));
  char* const end = address + bytes;
  AddFree(from.address, address - from.address, from.segment);
  AddFree(end, from.address + from.bytes - end, from.segment);
  return spans_[address] = {address, bytes, true, from.segment};
}

}  // namespace cucache::pytorch
