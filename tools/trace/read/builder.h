#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/trace_rows.h"
#include "trace/read/id_table.h"
#include "trace/read/input.h"
#include "trace/read/load.h"
#include "trace/read/site_table.h"
#include "trace/trace.h"

namespace cucache::trace {

// A call as a file gives it, with the file's own names for things.
struct Call {
  using Form = detail::RowStream::Form;

  std::uint64_t id = 0;
  Form form = Form::kStream;
  std::uint64_t stream = 0;  // 0 is the thread's default stream.
  std::uint64_t thread = 0;
  // The rest matter for an allocation alone.
  std::uint64_t bytes = 0;
  std::uint64_t rows = 1;
  std::uint64_t alignment = 0;
  std::uint64_t device = 0;
  MemoryKind kind = MemoryKind::kDevice;
  std::string_view tag{};
  std::uint32_t stack = 0;  // From TraceBuilder::sites().
};

// Turns the calls that a reader finds into a Trace, and enforces what holds for
// every format.
class TraceBuilder {
 public:
  // Thrown for a call that no trace may hold.
  struct Refusal {
    std::string cause;
  };

  TraceBuilder(const Input& input, const LoadOptions& options)
      : input_(input), options_(options) {}

  // These return false, and do nothing, if the id is already live (Alloc) or is
  // not live (Free, Use).
  [[nodiscard]] bool Alloc(const Call& call);
  [[nodiscard]] bool Free(const Call& call);
  [[nodiscard]] bool Use(const Call& call);
  // As Alloc, for a block that was live when the recording began.
  [[nodiscard]] bool AllocOlder(const Call& call);
  // A request that ran out of memory, with room for `capacity` bytes in all if
  // that is not 0.
  void Fail(const Call& call, std::uint64_t capacity = 0);
  // An event that is about no block. Call::bytes and Call::rows are its own.
  void Other(Op op, const Call& call);

  // For other tools' files, which begin in mid-run and may miss events. A free
  // of an unknown block shows an older one, and an address that is allocated
  // twice is freed in between. Finish says how often each happened.
  void AllocLeniently(const Call& call);
  void FreeLeniently(const Call& call);

  // Notes that the file has `device`, and says whether its events are kept.
  bool Wants(std::uint64_t device);
  // From now on the file's own allocator holds `reserved` bytes of `device`.
  void SetReserved(std::uint64_t device, std::uint64_t reserved,
                   MemoryKind kind = MemoryKind::kDevice);
  // For TracePool::device_bytes and TracePool::layout.
  void SetDeviceSize(std::uint64_t device, std::uint64_t bytes);
  void AddToLayout(std::uint64_t device, const Span& span);
  // The time of the next event, on any clock.
  void SetTime(std::uint64_t microseconds);
  // All the older blocks on `device`, listed or not, take `bytes`.
  void SetOlderTotal(std::uint64_t device, std::uint64_t bytes);
  // This becomes a warning.
  void NoteCutLine(std::uint64_t line);
  // Refuses a file of this many events before they are stored.
  void CheckEventCount(std::uint64_t events) const;

  // For the format, comments and warnings.
  Trace& trace() { return trace_; }
  SiteTable& sites() { return sites_; }
  Trace Finish();

 private:
  // Marks, in `ids_`, a block on a device that is not kept.
  static constexpr std::uint32_t kSkipped = IdTable::kNone - 1;

  Event Describe(const Call& call);
  Event DescribeAside(const Call& call);
  bool FreeOlder(std::uint64_t id);
  void Append(Event event, Op op, const Call& call);
  std::uint8_t PoolIndex(std::uint64_t device, MemoryKind kind);
  std::uint32_t StreamIndex(const Call& call, int device);
  std::uint32_t ThreadIndex(std::uint64_t thread);
  void CollectLeftovers();
  void CompleteOlder();
  void WarnOfFailures();

  const Input& input_;
  const LoadOptions& options_;
  Trace trace_;
  IdTable ids_;
  std::vector<std::uint32_t> alloc_events_;  // By slot; kNone if it is free.
  std::vector<std::uint32_t> free_slots_;
  std::vector<std::uint64_t> live_bytes_;  // By pool.
  std::array<IdTable, kMaxDevices> streams_;
  std::uint64_t first_time_ = 0;
  IdTable threads_;
  std::uint32_t thread_count_ = 0;
  SiteTable sites_{trace_};
  // Into Trace::older, by id; empty once the block is freed.
  std::unordered_map<std::uint64_t, std::optional<std::uint32_t>> older_ids_;
  std::vector<std::uint64_t> listed_older_bytes_;  // By pool.
  std::uint64_t devices_ = 0;  // A bit for each that the file has.
  bool foreign_ = false;
  bool has_older_totals_ = false;
  std::uint64_t missed_frees_ = 0;
  std::string cut_line_;
};

}  // namespace cucache::trace
