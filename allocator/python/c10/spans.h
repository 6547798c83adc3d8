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

struct Segment {
  char* address = nullptr;
  std::size_t bytes = 0;
  // A segment serves one stream, so that reuse is in stream order.
  KnownStream* stream = nullptr;
  // Small requests have segments of their own. Otherwise one small output
  // would keep a large free span from serving its size again.
  bool small = false;
};

struct Span {
  char* address = nullptr;
  std::size_t bytes = 0;
  bool taken = false;
  Segment segment;
};

class Spans {
 public:
  // Adds a segment, and takes its first `bytes`.
  Span Add(const Segment& segment, std::size_t bytes);
  // The best fit, or a span with a null address. With `whole` it is not split.
  Span Take(std::size_t bytes, KnownStream* stream, bool small, bool whole);
  // Takes exactly these bytes, and returns false unless they were free.
  bool TakeAt(char* address, std::size_t bytes);
  void Give(char* address);
  // Removes the segments of which nothing is taken.
  std::vector<Segment> RemoveIdle();

  const std::map<char*, Span>& by_address() const { return spans_; }

 private:
  using Fit = std::tuple<KnownStream*, bool, std::size_t, char*>;
  static Fit FitOf(const Span& span) {
    return {span.segment.stream, span.segment.small, span.bytes, span.address};
  }

  void AddFree(char* address, std::size_t bytes, const Segment& segment);
  Span Carve(Span from, char* address, std::size_t bytes);

  std::map<char*, Span> spans_;  // They cover every segment.
  std::set<Fit> free_;
};

}  // namespace cucache::pytorch
