// Where a pool's memory comes from. A source obtains ranges of addresses from
// the driver and returns them. It decides nothing, and never sees a heap.
#pragma once

#include <memory>
#include <span>

#include "cucache/driver.h"
#include "policy/growth.h"
#include "source/meter.h"
#include "source/segment_log.h"

namespace cucache::detail {

// A request before any rounding: what cudaMalloc or cudaMallocPitch would be
// asked for.
struct Shape {
  std::size_t row_bytes = 0;
  std::size_t rows = 1;
};

// What a step of growth brought.
struct Obtained {
  Range memory{};
  std::size_t chunk_size = 0;  // 0 unless it is mapped.
  Range reservation{};         // The new addresses that it starts, if any.
};

// One thread at a time may use a source, apart from FillStats.
class MemorySource {
 public:
  virtual ~MemorySource() = default;

  // The source in effect.
  virtual Source kind() const = 0;
  // On failure, or if it throws, nothing is kept.
  virtual Status Obtain(const Growth& growth, Shape shape, Obtained* got) = 0;
  // A whole segment, or whole chunks, that no work is using. Chunks leave every
  // view that has them too. On failure the memory stays.
  virtual Status Return(Range range) = 0;
  // Everything, live or not.
  virtual void ReturnAll() = 0;
  // A reset of the device has destroyed what cudaMalloc gave, but no mapping.
  virtual void ForgetSegments() = 0;
  // Someone else has freed this one.
  virtual void ForgetSegment(Address address) = 0;
  // Maps runs of whole chunks again, one after another in a reservation of
  // their own. On failure nothing is kept.
  virtual Status MapView(std::span<const Range> /*runs*/, Range* /*view*/) {
    return Status::kNotSupported;
  }
  // No work may be using those addresses.
  virtual Status UnmapView(Range /*view*/) { return Status::kNotSupported; }
  // The pitch that cudaMallocPitch gives the shortest row. Ends in a cudaFree.
  virtual Status ProbePitch(std::size_t* pitch) = 0;
  // The source in effect, its note and its calls.
  virtual void FillStats(CuAllocatorStats* stats) const = 0;
};

struct SourceSettings {
  Driver& driver;
  int device;
  MemoryKind kind;
  bool nvtx;
  SegmentLog* log = nullptr;  // Null unless the memory is a device's.

  // The device whose captures a release could ruin, or -1 for any.
  int held_up() const { return kind == MemoryKind::kDevice ? device : -1; }
};

std::unique_ptr<MemorySource> MakeSegmentSource(const SourceSettings& settings);
// Throws DriverError.
std::unique_ptr<MemorySource> MakeMappedSource(const SourceSettings& settings);
// With `exact`, sizes reach the driver unrounded, for memory checkers.
std::unique_ptr<MemorySource> MakeDirectSource(const SourceSettings& settings,
                                               bool exact);

}  // namespace cucache::detail
