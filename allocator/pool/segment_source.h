// `segments`: each region is one cudaMalloc, and goes back only when all of it
// is free.
#pragma once

#include <set>

#include "pool/source.h"

namespace cucache::detail {

class SegmentSource : public MemorySource {
 public:
  explicit SegmentSource(const SourceContext& context) : context_(context) {}

  Growth Plan(const Need& need, Lane& lane, std::size_t room) override;
  Status Grow(const Need& need, const Growth& growth, Block** fresh) override;
  std::size_t smallest_release() const override { return smallest_; }
  std::size_t Releasable(Address start, std::size_t size) const override;
  Block* ClaimReleasable(Lane& lane, Block* span, std::size_t enough,
                         std::size_t most) override;
  Status Release(Block* block) override;
  void ReleaseAll() override;
  Source Describe(std::string* note) const override;

 protected:
  // Enters what the driver gave. It was asked for `asked` bytes.
  Block* AddSegment(void* pointer, std::size_t asked, Zone zone);

  const SourceContext context_;

 private:
  Status ReleaseSegment(Address address);

  std::set<Address> segments_;
  std::array<std::size_t, kZones> zone_bytes_{};
  std::size_t smallest_ = kMaxRequest;
  std::size_t last_need_ = 0;  // The size that the pool last grew for.
};

}  // namespace cucache::detail
