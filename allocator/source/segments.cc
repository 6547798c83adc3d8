#include "source/segments.h"

#include "base/retry.h"

namespace cucache::detail {

Status SegmentSource::Obtain(const Growth& growth, Shape /*shape*/,
                             Obtained* got) {
  return Allocate({growth.bytes}, got);
}

Status SegmentSource::Allocate(Shape shape, Obtained* got) {
  auto record = std::set<Address>{0}.extract(0);  // In case there is no memory.
  void* pointer = nullptr;
  std::size_t pitch = shape.row_bytes;
  const Status status =
      shape.rows == 1 ? Call(&Driver::Allocate, settings_.kind, pitch, &pointer)
                      : Call(&Driver::AllocatePitch, shape.row_bytes,
                             shape.rows, &pointer, &pitch);
  if (status != Status::kSuccess) return status;
  const Range segment{AddressOf(pointer), pitch * shape.rows};
  record.value() = segment.address;
  segments_.insert(std::move(record));
  Announce(segment);
  *got = {{segment.address, RoundUp(segment.size, kMinAlignment)}};
  Tell(got->memory, true);
  return status;
}

Status SegmentSource::Release(void* pointer) {
  meter_.CountRelease();
  return Call(&Driver::Release, settings_.kind, pointer);
}

Status SegmentSource::Return(Range range) {
  Tell(range, false);
  const Status status = Release(PointerTo(range.address));
  if (status != Status::kSuccess) {
    Tell(range, true);
    return status;
  }
  Retract(range.address);
  segments_.erase(range.address);
  return status;
}

void SegmentSource::ReturnAll() {
  for (const Address address : segments_) {
    Tell({address, 0}, false);
    Retract(address);
    TryTwice([&] { return Release(PointerTo(address)); });
  }
  segments_.clear();
}

void SegmentSource::ForgetSegments() {
  for (const Address address : segments_) {
    Tell({address, 0}, false);
    Retract(address);
  }
  segments_.clear();
}

void SegmentSource::ForgetSegment(Address address) {
  Tell({address, 0}, false);
  Retract(address);
  segments_.erase(address);
}

Status SegmentSource::ProbePitch(std::size_t* pitch) {
  void* probe = nullptr;
  const Status status = Call(&Driver::AllocatePitch, 1U, 2U, &probe, pitch);
  if (status == Status::kSuccess) TryTwice([&] { return Release(probe); });
  return status;
}

void SegmentSource::Announce(Range heap) {
  if (!settings_.nvtx) return;
  settings_.driver.AnnounceHeap(PointerTo(heap.address), heap.size);
}

void SegmentSource::Retract(Address heap) {
  if (settings_.nvtx) settings_.driver.RetractHeap(PointerTo(heap));
}

void SegmentSource::Tell(Range range, bool taken) const {
  if (settings_.log == nullptr) return;
  settings_.log->Tell({settings_.device, PointerTo(range.address), range.size,
                       taken, !IsSegment(range.address)});
}

void SegmentSource::FillStats(CuAllocatorStats* stats) const {
  stats->source = kind();
  meter_.FillStats(stats);
}

std::unique_ptr<MemorySource> MakeSegmentSource(
    const SourceSettings& settings) {
  return std::make_unique<SegmentSource>(settings);
}

}  // namespace cucache::detail
