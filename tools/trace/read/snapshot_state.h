#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "trace/read/pickle.h"
#include "trace/trace.h"

namespace cucache::trace {

// A block or a segment of PyTorch's. An address of 0 is one that the file does
// not give, and such a one counts only in totals.
struct Extent {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;  // For a block, as requested.
  std::uint64_t stream = 0;
  Pickle::Value frames{};
  // It is of a graph's private pool, or of a MemPool. Nothing else may use what
  // is free there, so such a segment counts as one live block, and the blocks
  // within it do not count.
  bool in_private_pool = false;
};

// Segments by address. An expandable one is mapped and unmapped in parts.
class Segments {
 public:
  void Add(const Extent& segment) { by_address_[segment.address] = segment; }
  const Extent* Around(std::uint64_t address) const;

  struct Cut {
    std::vector<Extent> gone;  // Those that the range touched, whole.
    std::vector<Extent> left;  // What remains of them.
  };
  Cut Remove(const Extent& range);

  const std::map<std::uint64_t, Extent>& all() const { return by_address_; }

 private:
  std::map<std::uint64_t, Extent> by_address_;
};

// One of a device's latest events.
struct HistoryEntry {
  enum class Action { kAlloc, kFree, kReserve, kUnreserve, kFail };

  Action action = Action::kAlloc;
  Extent extent;
  std::uint64_t microseconds = 0;
  std::optional<std::uint64_t> device_free;  // At a failure.
};

// What PyTorch's allocator holds on one device. A snapshot gives the final
// state, and undoing its events gives each earlier one.
class SnapshotState {
 public:
  void AddSegment(const Extent& segment);
  void AddBlock(const Extent& block);
  // Also finds whether the entry is of a private pool, which older versions of
  // PyTorch say only of the final segments.
  void Undo(HistoryEntry& entry);
  // Gives a block the frames of the event that allocated it, if it has none.
  void Explain(const Extent& allocation);

  std::uint64_t reserved_bytes() const { return AtLeastZero(reserved_); }
  std::uint64_t live_bytes() const { return AtLeastZero(live_); }
  bool IsLive(std::uint64_t address) const;
  // The blocks, and the segments of private pools.
  std::vector<Extent> Live() const;

  // Every segment, as live blocks and the free spans between them.
  std::vector<Span> Layout(
      const std::function<std::uint32_t(const Extent&)>& site) const;

 private:
  static std::uint64_t AtLeastZero(std::uint64_t wrapped) {
    return wrapped >> 63 != 0 ? 0 : wrapped;
  }

  // Unsigned, so that undoing events may wrap and come back.
  std::uint64_t reserved_ = 0;
  std::uint64_t live_ = 0;
  Segments segments_;
  std::map<std::uint64_t, Extent> blocks_;
};

}  // namespace cucache::trace
