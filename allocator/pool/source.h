// Where a pool's memory comes from, and how it goes back.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string>

#include "cucache/driver.h"
#include "pool/heap.h"

namespace cucache::detail {

inline constexpr std::size_t kPage = 2 * kMiB;
// Large enough that rounding it to pages wastes little.
inline constexpr std::size_t kModestSegment = 8 * kPage;

// Counts and times the calls that take or return memory or addresses.
class DriverMeter {
 public:
  template <typename Call>
  Status Run(Call call) {
    const auto start = std::chrono::steady_clock::now();
    const Status status = call();
    const std::chrono::nanoseconds taken =
        std::chrono::steady_clock::now() - start;
    nanoseconds_ += taken.count();
    ++calls_;
    return status;
  }

  // For a call that gives something back and will get no later chance.
  template <typename Call>
  Status Insist(Call call) {
    return Run(call) == Status::kSuccess ? Status::kSuccess : Run(call);
  }

  std::uint64_t calls() const { return calls_; }
  double seconds() const { return static_cast<double>(nanoseconds_) * 1e-9; }

 private:
  std::atomic<std::uint64_t> calls_{0};
  std::atomic<std::int64_t> nanoseconds_{0};
};

struct SourceContext {
  Heap& heap;
  Driver& driver;
  DriverMeter& meter;
  int device;
  MemoryKind kind;
  bool nvtx;
};

// One step of growth.
struct Growth {
  std::size_t bytes = 0;  // What it adds to the bytes held.
  Zone zone = kLargeZone;
  Address at = 0;  // For `mapped`: where, or 0 for a new reservation.
};

// One thread at a time uses a source. "Locked" members are called with the
// heap's lock held; the others take it themselves, and never across a driver
// call.
class MemorySource {
 public:
  virtual ~MemorySource() = default;

  // Locked. What to add so that `lane` can serve the request. More than the
  // least is planned only as far as `room` bytes.
  virtual Growth Plan(const Need& need, Lane& lane, std::size_t room) = 0;
  // Adds the memory to the arena and the accounts, as one claimed block.
  virtual Status Grow(const Need& need, const Growth& growth,
                      Block** fresh) = 0;

  // Whether the unused part of a region can be released on its own.
  virtual bool releases_parts() const { return false; }
  // Locked. No span under this size has anything to release.
  virtual std::size_t smallest_release() const = 0;
  // Locked. What could be released if these bytes were one free span.
  virtual std::size_t Releasable(Address start, std::size_t size) const = 0;
  // Locked. Claims what can be released of a free span, if that lowers the
  // bytes held by at most `most`. It stops at `enough` where it has the choice.
  virtual Block* ClaimReleasable(Lane& lane, Block* span, std::size_t enough,
                                 std::size_t most) = 0;
  // Gives back such a block, which no work is using. On failure it stays
  // claimed.
  virtual Status Release(Block* block) = 0;
  // Gives back everything, live or not. The heap is to be cleared next.
  virtual void ReleaseAll() = 0;

  // Locked. The source in effect, and why if it is not the one asked for.
  virtual Source Describe(std::string* note) const = 0;
};

std::unique_ptr<MemorySource> MakeSegmentSource(const SourceContext& context);
std::unique_ptr<MemorySource> MakeMappedSource(const SourceContext& context);
// With `exact`, sizes reach the driver unrounded, for memory checkers.
std::unique_ptr<MemorySource> MakeDirectSource(const SourceContext& context,
                                               bool exact);

}  // namespace cucache::detail
