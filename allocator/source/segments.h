// `segments`: each range is one cudaMalloc, and goes back only as a whole.
#pragma once

#include <set>

#include "source/source.h"

namespace cucache::detail {

class SegmentSource : public MemorySource {
 public:
  explicit SegmentSource(const SourceSettings& settings)
      : settings_(settings) {}

  Source kind() const override { return Source::kSegments; }
  Status Obtain(const Growth& growth, Shape shape, Obtained* got) override;
  Status Return(Range range) override;
  void ReturnAll() override;
  void ForgetSegments() override;
  void ForgetSegment(Address address) override;
  Status ProbePitch(std::size_t* pitch) override;
  void FillStats(CuAllocatorStats* stats) const override;

 protected:
  // One cudaMalloc, or for several rows one cudaMallocPitch.
  Status Allocate(Shape shape, Obtained* got);
  bool IsSegment(Address address) const { return segments_.contains(address); }

  // Calls `member` of the driver for this device, and counts it.
  template <typename Member, typename... Args>
  Status Call(Member member, Args... args) {
    return meter_.Run(
        [&] { return (settings_.driver.*member)(settings_.device, args...); });
  }
  // These two tell memory checkers, if they are to be told.
  void Announce(Range heap);
  void Retract(Address heap);
  // Tells the allocator's watchers that memory has come, or is going.
  void Tell(Range range, bool taken) const;

  const SourceSettings settings_;

 private:
  Status Release(void* pointer);

  DriverMeter meter_;
  std::set<Address> segments_;
};

}  // namespace cucache::detail
