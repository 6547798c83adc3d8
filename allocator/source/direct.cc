// `direct`: a segment for each block, as Kaldi did it.
#include "source/segments.h"

namespace cucache::detail {
namespace {

class DirectSource : public SegmentSource {
 public:
  DirectSource(const SourceSettings& settings, bool exact)
      : SegmentSource(settings), exact_(exact) {}

  Source kind() const override { return Source::kDirect; }

  Status Obtain(const Growth& /*growth*/, Shape shape, Obtained* got) override {
    if (!exact_ && shape.rows == 1) {
      shape.row_bytes = RoundUp(shape.row_bytes, kMinAlignment);
    }
    return Allocate(shape, got);
  }

  void FillStats(CuAllocatorStats* stats) const override {
    SegmentSource::FillStats(stats);
    if (exact_) stats->note = "caching is off";
  }

 private:
  const bool exact_;
};

}  // namespace

std::unique_ptr<MemorySource> MakeDirectSource(const SourceSettings& settings,
                                               bool exact) {
  return std::make_unique<DirectSource>(settings, exact);
}

}  // namespace cucache::detail
