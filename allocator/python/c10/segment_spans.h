// The segments of one private pool, split into spans and merged again. It makes
// no CUDA call and takes no lock.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <tuple>
#include <vector>

namespace cucache::pytorch {

struct KnownStream;

struct PoolSegment {
  char* address = nullptr;
  std::size_t bytes = 0;
  // A segment serves one stream, so that reuse is in stream order.
  KnownStream* stream = nullptr;
  // Small requests have segments of their own. Otherwise one small output
  // would keep a large free span from serving its size again.
  bool small = false;
};

struct PoolSpan {
  char* address = nullptr;
  std::size_t bytes = 0;
  bool taken = false;
  PoolSegment segment;
};

class SegmentSpans {
 public:
  void Add(const PoolSegment& segment) {
    AddFree(segment.address, segment.bytes, segment);
  }
  // The best fit, or a span with a null address. With `whole` it is not split.
  PoolSpan Take(std::size_t bytes, KnownStream* stream, bool small, bool whole);
  // Takes exactly these bytes, and returns false unless they were free for
  // `stream`.
  bool TakeAt(char* address, std::size_t bytes, const KnownStream* stream);
  void Give(char* address);
  // Removes the segments of which nothing is taken.
  std::vector<PoolSegment> RemoveIdle();

  const std::map<char*, PoolSpan>& by_address() const { return spans_; }

 private:
  using Fit = std::tuple<KnownStream*, bool, std::size_t, char*>;
  static Fit FitOf(const PoolSpan& span) {
    return {span.segment.stream, span.segment.small, span.bytes, span.address};
  }

  void AddFree(char* address, std::size_t bytes, const PoolSegment& segment);
  PoolSpan Carve(PoolSpan from, char* address, std::size_t bytes);

  std::map<char*, PoolSpan> spans_;  // They cover every segment.
  std::set<Fit> free_;
};

}  // namespace cucache::pytorch
