#include "pool/segment_source.h"

#include <algorithm>
#include <mutex>

namespace cucache::detail {

Growth SegmentSource::Plan(const Need& need, Lane& /*lane*/, std::size_t room) {
  const Zone zone = ZoneOf(need.size);
  const std::size_t least = DriverFootprint(need.size);
  // Growing by a share of what is held keeps the driver calls logarithmic. A
  // block of a few pages shares its segment, or its rounding would be most of
  // it.
  const std::size_t share = zone_bytes_[zone] / (zone == kSmallZone ? 32 : 16);
  const std::size_t company =
      zone == kSmallZone ? kPage : std::min(8 * need.size, kModestSegment);
  const std::size_t ample = RoundUp(std::max(share, company), kPage);
  if (std::size_t allowed = std::min(ample, room / kPage * kPage)) {
    // In a run of one size, a remainder too small for another stays empty. That
    // counts where the segment is small or room is short.
    if (need.size == last_need_ &&
        (allowed <= kModestSegment || allowed < ample)) {
      allowed = RoundUp(allowed / need.size * need.size, kPage);
    }
    return {std::max(least, allowed), zone};
  }
  return {std::max(least, std::min(kMiB, room / 512 * 512)), zone};
}

Status SegmentSource::Grow(const Need& need, const Growth& growth,
                           Block** fresh) {
  last_need_ = need.size;
  void* pointer = nullptr;
  const Status status = context_.meter.Run([&] {
    return context_.driver.Allocate(context_.device, context_.kind,
                                    growth.bytes, &pointer);
  });
  if (status == Status::kSuccess) {
    *fresh = AddSegment(pointer, growth.bytes, growth.zone);
  }
  return status;
}

Block* SegmentSource::AddSegment(void* pointer, std::size_t asked, Zone zone) {
  if (context_.nvtx) context_.driver.AnnounceHeap(pointer, asked);
  const auto address = reinterpret_cast<Address>(pointer);
  const std::size_t size = RoundUp(asked, kMinAlignment);
  segments_.insert(address);
  zone_bytes_[zone] += size;
  smallest_ = std::min(smallest_, size);
  const std::lock_guard lock(context_.heap.lock());
  context_.heap.CountObtained(size, DriverFootprint(size));
  return context_.heap.arena().AddRegion(address, size, zone);
}

std::size_t SegmentSource::Releasable(Address start, std::size_t size) const {
  const bool whole = context_.heap.arena().RegionAt(start)->size == size;
  return whole ? DriverFootprint(size) : 0;
}

Block* SegmentSource::ClaimReleasable(Lane& lane, Block* span,
                                      std::size_t /*enough*/,
                                      std::size_t most) {
  if (!Arena::IsWholeRegion(span) || DriverFootprint(span->size) > most) {
    return nullptr;
  }
  lane.spans.Remove(span);
  return span;
}

Status SegmentSource::ReleaseSegment(Address address) {
  return context_.driver.Release(context_.device, context_.kind,
                                 reinterpret_cast<void*>(address));
}

Status SegmentSource::Release(Block* block) {
  const Address address = block->address;
  const Status status =
      context_.meter.Run([&] { return ReleaseSegment(address); });
  if (status != Status::kSuccess) return status;
  if (context_.nvtx) {
    context_.driver.RetractHeap(reinterpret_cast<void*>(address));
  }
  segments_.erase(address);
  zone_bytes_[block->zone] -= block->size;
  const std::lock_guard lock(context_.heap.lock());
  context_.heap.CountReturned(block->size, DriverFootprint(block->size));
  context_.heap.arena().RemoveRegion(block);
  return status;
}

void SegmentSource::ReleaseAll() {
  for (const Address address : segments_) {
    if (context_.nvtx) {
      context_.driver.RetractHeap(reinterpret_cast<void*>(address));
    }
    context_.meter.Insist([&] { return ReleaseSegment(address); });
  }
  segments_.clear();
  zone_bytes_ = {};
}

Source SegmentSource::Describe(std::string* /*note*/) const {
  return Source::kSegments;
}

std::unique_ptr<MemorySource> MakeSegmentSource(const SourceContext& context) {
  return std::make_unique<SegmentSource>(context);
}

}  // namespace cucache::detail
