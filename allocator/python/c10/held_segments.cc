#include "held_segments.h"

#include <iterator>
#include <utility>

namespace cucache::pytorch {
namespace {

thread_local const TensorBlock* cause = nullptr;

TraceEntry::Action ActionOf(const SegmentChange& change) {
  if (change.mapped) {
    return change.taken ? TraceEntry::SEGMENT_MAP : TraceEntry::SEGMENT_UNMAP;
  }
  return change.taken ? TraceEntry::SEGMENT_ALLOC : TraceEntry::SEGMENT_FREE;
}

}  // namespace

HeldSegments::Cause::Cause(const TensorBlock& block)
    : outer_(std::exchange(cause, &block)) {}

HeldSegments::Cause::~Cause() { cause = outer_; }

void HeldSegments::Note(const SegmentChange& change, MempoolId_t pool) {
  HeldSegment segment{{static_cast<DeviceIndex>(change.device),
                       NumberOf(change.address), change.bytes, nullptr, pool},
                      nullptr};
  if (change.taken && cause != nullptr) {
    segment.stream = cause->stream->handle;
    segment.stack = cause->stack;
  }
  if (!change.mapped) {
    const std::lock_guard lock(mutex_);
    if (change.taken) {
      segments_[segment.address] = segment;
    } else if (auto held = segments_.extract(segment.address)) {
      segment = std::move(held.mapped());
    }
  }
  accounts_.CountReserved(segment.device, pool, change.bytes, change.taken,
                          !change.mapped);
  history_.Record(ActionOf(change), segment, segment.stack);
}

std::optional<HeldSegment> HeldSegments::Around(const void* pointer) const {
  const std::lock_guard lock(mutex_);
  const auto after = segments_.upper_bound(NumberOf(pointer));
  if (after == segments_.begin()) return std::nullopt;
  const HeldSegment& segment = std::prev(after)->second;
  if (NumberOf(pointer) >= segment.address + segment.bytes) return std::nullopt;
  return segment;
}

HeldSegments::ByAddress HeldSegments::Copy() const {
  const std::lock_guard lock(mutex_);
  return segments_;
}

}  // namespace cucache::pytorch
