// `direct`: a segment for each block, as Kaldi did it.
#include "pool/segment_source.h"

namespace cucache::detail {
namespace {

class DirectSource : public SegmentSource {
 public:
  DirectSource(const SourceContext& context, bool exact)
      : SegmentSource(context), exact_(exact) {}

  Growth Plan(const Need& need, Lane& /*lane*/, std::size_t /*room*/) override {
    return {DriverFootprint(need.size), ZoneOf(need.size)};
  }

  Status Grow(const Need& need, const Growth& growth, Block** fresh) override {
    void* pointer = nullptr;
    std::size_t bytes = exact_ ? need.row_bytes : need.size;
    const Status status = context_.meter.Run([&] {
      if (need.rows == 1) {
        return context_.driver.Allocate(context_.device, context_.kind, bytes,
                                        &pointer);
      }
      std::size_t pitch = 0;
      const Status pitched = context_.driver.AllocatePitch(
          context_.device, need.row_bytes, need.rows, &pointer, &pitch);
      bytes = pitch * need.rows;
      return pitched;
    });
    if (status == Status::kSuccess) {
      *fresh = AddSegment(pointer, bytes, growth.zone);
    }
    return status;
  }

  Source Describe(std::string* note) const override {
    if (exact_) *note = "caching is off";
    return Source::kDirect;
  }

 private:
  const bool exact_;
};

}  // namespace

std::unique_ptr<MemorySource> MakeDirectSource(const SourceContext& context,
                                               bool exact) {
  return std::make_unique<DirectSource>(context, exact);
}

}  // namespace cucache::detail
