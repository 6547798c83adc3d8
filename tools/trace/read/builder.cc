#include "trace/read/builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "trace/text.h"

namespace cucache::trace {
namespace {

// Far beyond any device, and far enough below 2^64 that no sum overflows.
constexpr std::uint64_t kMaxLiveBytes = std::uint64_t{1} << 53;
constexpr std::uint64_t kMaxRows = ~std::uint32_t{0};
constexpr std::uint64_t kMaxAlignment = std::uint64_t{1} << 30;

void CheckRequest(const Call& call) {
  if (call.rows > kMaxRows || call.bytes > kMaxLiveBytes ||
      (call.rows > 1 && call.bytes > kMaxLiveBytes / call.rows)) {
    throw TraceBuilder::Refusal{
        "the size is too large for any device: " + Counted(call.bytes, "byte") +
        (call.rows > 1 ? " in each of " + Counted(call.rows, "row") : "")};
  }
  if (call.alignment > kMaxAlignment || std::popcount(call.alignment) > 1) {
    throw TraceBuilder::Refusal{"alignment is " + Grouped(call.alignment) +
                                ", but must be a power of two up to 1 GiB"};
  }
}

// Event::stream for a stream that has no number.
std::optional<std::uint32_t> SpecialStream(const Call& call) {
  switch (call.form) {
    case Call::Form::kLegacy:
      return kLegacy;
    case Call::Form::kDeferred:
      return kDeferred;
    case Call::Form::kSynchronous:
      return kSynchronous;
    default:
      return call.stream == 0 ? std::optional(kDefaultStream) : std::nullopt;
  }
}

std::string ListDevices(std::uint64_t devices) {
  std::string list = std::popcount(devices) == 1 ? "device " : "devices ";
  while (devices != 0) {
    list += std::to_string(std::countr_zero(devices));
    devices &= devices - 1;
    if (devices != 0) list += std::popcount(devices) == 1 ? " and " : ", ";
  }
  return list;
}

}  // namespace

Event TraceBuilder::Describe(const Call& call) {
  Event event;
  event.bytes = call.rows == 0 ? 0 : call.bytes;
  event.rows = std::max<std::uint32_t>(call.rows, 1);
  event.tag = sites_.Site(call.tag, call.stack);
  event.pool = PoolIndex(call.device, call.kind);
  if (call.alignment > kMinAlignment) {
    event.alignment_log2 = std::countr_zero(call.alignment);
  }
  return event;
}

// What is not an event adds no stream or thread, so that the events are
// numbered as they would be without it.
Event TraceBuilder::DescribeAside(const Call& call) {
  CheckEventCount(trace_.older.size() + trace_.asides.size() + 1);
  Event event = Describe(call);
  const std::uint32_t stream = streams_[call.device].Find(call.stream);
  event.stream = SpecialStream(call).value_or(
      stream != IdTable::kNone ? stream : kDefaultStream);
  event.raw = call.form == Call::Form::kRaw && stream != IdTable::kNone;
  const std::uint32_t thread = threads_.Find(call.thread);
  if (thread != IdTable::kNone) event.thread = thread;
  return event;
}

bool TraceBuilder::Alloc(const Call& call) {
  CheckRequest(call);
  if (ids_.Find(call.id) != IdTable::kNone) return false;
  if (!Wants(call.device)) {
    ids_.Insert(call.id, kSkipped);
    return true;
  }
  Event event = Describe(call);
  if (free_slots_.empty()) {
    event.slot = trace_.slots++;
    alloc_events_.emplace_back();
  } else {
    event.slot = free_slots_.back();
    free_slots_.pop_back();
  }
  ids_.Insert(call.id, event.slot);
  alloc_events_[event.slot] = trace_.events.size();

  TracePool& pool = trace_.pools[event.pool];
  const std::uint64_t live = live_bytes_[event.pool] += event.live_bytes();
  if (live > kMaxLiveBytes) {
    throw Refusal{"the live blocks are too large for any device"};
  }
  if (live > pool.peak_live_bytes) {
    pool.peak_live_bytes = live;
    pool.peak_event = trace_.events.size();
  }
  Append(event, Op::kAlloc, call);
  return true;
}

bool TraceBuilder::Free(const Call& call) {
  const std::uint32_t slot = ids_.Find(call.id);
  if (slot == IdTable::kNone) return FreeOlder(call.id);
  ids_.Erase(call.id);
  if (slot == kSkipped) return true;
  const Event block =
      trace_.events[std::exchange(alloc_events_[slot], IdTable::kNone)];
  free_slots_.push_back(slot);
  live_bytes_[block.pool] -= block.live_bytes();
  Append(block, Op::kFree, call);
  return true;
}

bool TraceBuilder::Use(const Call& call) {
  const std::uint32_t slot = ids_.Find(call.id);
  if (slot == IdTable::kNone) return false;
  if (slot != kSkipped) {
    Append(trace_.events[alloc_events_[slot]], Op::kUse, call);
  }
  return true;
}

bool TraceBuilder::AllocOlder(const Call& call) {
  CheckRequest(call);
  if (ids_.Find(call.id) != IdTable::kNone) return false;
  if (!Wants(call.device)) {
    ids_.Insert(call.id, kSkipped);
    return true;
  }
  std::optional<std::uint32_t>& index = older_ids_[call.id];
  if (index) return false;
  Event block = DescribeAside(call);
  block.thread = 0;
  index = block.slot = trace_.older.size();
  trace_.older.push_back(block);
  if ((listed_older_bytes_[block.pool] += block.bytes * block.rows) >
      kMaxLiveBytes) {
    throw Refusal{"the older blocks are too large for any device"};
  }
  return true;
}

bool TraceBuilder::FreeOlder(std::uint64_t id) {
  const auto found = older_ids_.find(id);
  if (found == older_ids_.end()) return false;
  const std::optional<std::uint32_t> index = std::exchange(found->second, {});
  if (!index) return false;
  Event event = trace_.older[*index];
  event.op = Op::kFree;
  if (!trace_.events.empty()) event.thread = trace_.events.back().thread;
  trace_.asides.push_back({trace_.events.size(), event});
  ++trace_.dropped_frees;
  return true;
}

void TraceBuilder::Fail(const Call& call, std::uint64_t capacity) {
  if (!Wants(call.device)) return;
  Call bounded = call;
  // A size that no device holds is a likely thing to have failed.
  if (call.rows > kMaxRows ||
      call.bytes > kMaxLiveBytes / std::max<std::uint64_t>(call.rows, 1)) {
    bounded.bytes = kMaxLiveBytes;
    bounded.rows = 1;
  }
  CheckRequest(bounded);
  Failure failure;
  failure.request = DescribeAside(bounded);
  failure.request.slot = trace_.failures.size();
  failure.event = trace_.events.size();
  const TracePool& pool = trace_.pools[failure.request.pool];
  if (!pool.reserved.empty()) failure.held_bytes = pool.reserved.back().bytes;
  failure.capacity_bytes = std::min(capacity, kMaxLiveBytes);
  trace_.asides.push_back({failure.event, failure.request});
  trace_.failures.push_back(failure);
}

void TraceBuilder::Other(Op op, const Call& call) {
  Event event{.bytes = call.bytes,
              .rows = static_cast<std::uint32_t>(call.rows),
              .pool = kEveryPool};
  if (op == Op::kWait || op == Op::kLimit || op == Op::kCapture) {
    if (!Wants(call.device)) return;
    event.pool = PoolIndex(call.device, MemoryKind::kDevice);
  }
  trace_.has_graphs |= op >= Op::kCapture;
  Append(event, op, op == Op::kCapture ? call : Call{.thread = call.thread});
}

void TraceBuilder::AllocLeniently(const Call& call) {
  foreign_ = true;
  while (!Alloc(call)) missed_frees_ += Free(call);
}

void TraceBuilder::FreeLeniently(const Call& call) {
  if (Free(call) || !Wants(call.device)) return;
  // Two older blocks cannot have one address, nor can they pass their total.
  // Then it is the allocation that the file has missed.
  const std::uint8_t pool = PoolIndex(call.device, call.kind);
  const std::uint64_t total = trace_.pools[pool].older_bytes;
  const bool older =
      call.bytes != 0 && !older_ids_.contains(call.id) &&
      (!has_older_totals_ || listed_older_bytes_[pool] + call.bytes <= total);
  if (!(older && AllocOlder(call) && FreeOlder(call.id))) {
    ++trace_.dropped_frees;
  }
}

void TraceBuilder::Append(Event event, Op op, const Call& call) {
  CheckEventCount(trace_.events.size() + 1);
  event.op = op;
  if (event.pool != kEveryPool) {
    event.stream = StreamIndex(call, trace_.pools[event.pool].device);
  }
  event.raw = call.form == Call::Form::kRaw;
  event.thread = ThreadIndex(call.thread);
  trace_.events.push_back(event);
  if (trace_.events.size() % 65536 == 0 && options_.progress) {
    options_.progress("reading", input_.progress());
  }
}

void TraceBuilder::CheckEventCount(std::uint64_t events) const {
  const std::uint64_t limit = std::min(options_.max_events, kMostEvents);
  if (events > limit) {
    throw Refusal{"the trace is over the limit of " + Counted(limit, "event")};
  }
}

bool TraceBuilder::Wants(std::uint64_t device) {
  if (device >= kMaxDevices) {
    throw Refusal{"device is " + std::to_string(device) +
                  ", but must be below " + std::to_string(kMaxDevices)};
  }
  devices_ |= std::uint64_t{1} << device;
  return !options_.device || *options_.device == static_cast<int>(device);
}

void TraceBuilder::SetReserved(std::uint64_t device, std::uint64_t reserved,
                               MemoryKind kind) {
  reserved = std::min(reserved, kMaxLiveBytes);
  if (!Wants(device)) return;
  TracePool& pool = trace_.pools[PoolIndex(device, kind)];
  pool.peak_reserved_bytes = std::max(pool.peak_reserved_bytes, reserved);
  if (reserved != (pool.reserved.empty() ? 0 : pool.reserved.back().bytes)) {
    pool.reserved.push_back({trace_.events.size(), reserved});
  }
}

void TraceBuilder::SetDeviceSize(std::uint64_t device, std::uint64_t bytes) {
  if (!Wants(device)) return;
  const std::uint8_t pool = PoolIndex(device, MemoryKind::kDevice);
  trace_.pools[pool].device_bytes = std::min(bytes, kMaxLiveBytes);
}

void TraceBuilder::AddToLayout(std::uint64_t device, const Span& span) {
  if (!Wants(device)) return;
  const std::uint8_t pool = PoolIndex(device, MemoryKind::kDevice);
  std::vector<Span>& layout = trace_.pools[pool].layout;
  CheckEventCount(layout.size() + 1);
  if (span.bytes > ~span.address ||
      (!layout.empty() &&
       span.address < layout.back().address + layout.back().bytes)) {
    throw Refusal{"the span does not follow the one before it"};
  }
  layout.push_back(span);
}

void TraceBuilder::SetTime(std::uint64_t microseconds) {
  constexpr std::uint64_t kFinestStep = 100;
  std::vector<Tick>& ticks = trace_.ticks;
  if (ticks.empty()) first_time_ = microseconds;
  const Tick tick{trace_.events.size(),
                  microseconds - std::min(microseconds, first_time_)};
  if (ticks.empty() ||
      (tick.event != ticks.back().event && tick.microseconds >= kFinestStep &&
       tick.microseconds - kFinestStep >= ticks.back().microseconds)) {
    ticks.push_back(tick);
  }
}

void TraceBuilder::SetOlderTotal(std::uint64_t device, std::uint64_t bytes) {
  if (!Wants(device)) return;
  const std::uint8_t pool = PoolIndex(device, MemoryKind::kDevice);
  trace_.pools[pool].older_bytes = std::min(bytes, kMaxLiveBytes);
  has_older_totals_ = true;
}

void TraceBuilder::NoteCutLine(std::uint64_t line) {
  cut_line_ = "line " + std::to_string(line) +
              ", the last, was cut off and is left out";
}

std::uint8_t TraceBuilder::PoolIndex(std::uint64_t device, MemoryKind kind) {
  std::vector<TracePool>& pools = trace_.pools;
  for (std::size_t i = 0; i < pools.size(); ++i) {
    if (pools[i].device == static_cast<int>(device) && pools[i].kind == kind) {
      return i;
    }
  }
  pools.emplace_back().device = static_cast<int>(device);
  pools.back().kind = kind;
  live_bytes_.push_back(0);
  listed_older_bytes_.push_back(0);
  return pools.size() - 1;
}

std::uint32_t TraceBuilder::StreamIndex(const Call& call, int device) {
  if (const auto special = SpecialStream(call)) return *special;
  std::uint32_t index = streams_[device].Find(call.stream);
  if (index == IdTable::kNone) {
    index = trace_.stream_devices.size();
    streams_[device].Insert(call.stream, index);
    trace_.stream_devices.push_back(device);
  }
  return index;
}

std::uint32_t TraceBuilder::ThreadIndex(std::uint64_t thread) {
  std::uint32_t index = threads_.Find(thread);
  if (index == IdTable::kNone) threads_.Insert(thread, index = thread_count_++);
  return index;
}

void TraceBuilder::CollectLeftovers() {
  std::erase(alloc_events_, IdTable::kNone);
  std::sort(alloc_events_.begin(), alloc_events_.end());
  trace_.leftovers.reserve(alloc_events_.size());
  for (const std::uint32_t index : alloc_events_) {
    trace_.leftovers.emplace_back(trace_.events[index]).op = Op::kFree;
  }
}

// Whatever a pool's total has beyond its listed blocks becomes one more block.
void TraceBuilder::CompleteOlder() {
  for (std::size_t i = 0; i < trace_.pools.size(); ++i) {
    TracePool& pool = trace_.pools[i];
    const std::uint64_t listed = listed_older_bytes_[i];
    if (pool.older_bytes > listed) {
      Event rest;
      rest.bytes = pool.older_bytes - listed;
      rest.slot = trace_.older.size();
      rest.pool = i;
      trace_.older.push_back(rest);
      trace_.warnings.push_back(
          fmt::format("the file gives only a total for {} of the older blocks "
                      "on device {}; needed_bytes counts them as one block",
                      FormatBytes(rest.bytes), pool.device));
    } else if (listed != 0 && foreign_ && !has_older_totals_) {
      trace_.warnings.emplace_back(
          "the file shows older blocks only when they are freed, so "
          "needed_bytes lacks any that never are");
    }
    pool.older_bytes = std::max(pool.older_bytes, listed);
    if (pool.older_bytes == 0 || trace_.events.empty()) continue;
    trace_.warnings.push_back(fmt::format(
        "{} on device {} is older than the recording; needed_bytes and the "
        "verdict count it, and the figures for the recorded events do not",
        FormatBytes(pool.older_bytes), pool.device));
  }
}

void TraceBuilder::WarnOfFailures() {
  if (trace_.failures.empty()) return;
  std::uint64_t largest = 0;
  for (const Failure& failure : trace_.failures) {
    largest = std::max(largest, failure.request.live_bytes());
  }
  trace_.warnings.push_back(fmt::format(
      "the file has {} that ran out of memory, the largest for {}; "
      "needed_bytes counts each, but not what would have followed it",
      Counted(trace_.failures.size(), "request"), FormatBytes(largest)));
}

Trace TraceBuilder::Finish() {
  const std::string dropped = "dropped " +
                              Counted(trace_.dropped_frees, "free") +
                              " of blocks older than the recording";
  if (options_.device && trace_.pools.empty() && devices_ != 0) {
    input_.Fail("it has no events for device " +
                std::to_string(*options_.device) + ", only for " +
                ListDevices(devices_));
  }
  const bool has_state =
      !trace_.older.empty() ||
      std::ranges::any_of(trace_.pools, [](const TracePool& pool) {
        return !pool.layout.empty();
      });
  if (trace_.slots == 0 && trace_.failures.empty() &&
      !(has_state && trace_.program.lacks_start)) {
    std::string cause = "it has no allocations";
    if (trace_.dropped_frees != 0) cause += "; " + dropped;
    if (!cut_line_.empty()) cause += "; " + cut_line_;
    input_.Fail(cause);
  }
  trace_.name = input_.name();
  trace_.threads = std::max(thread_count_, 1U);
  for (const TracePool& pool : trace_.pools) {
    trace_.peak_live_bytes += pool.peak_live_bytes;
  }
  CollectLeftovers();

  std::vector<std::string>& warnings = trace_.warnings;
  if (!cut_line_.empty()) warnings.push_back(cut_line_);
  WarnOfFailures();
  if (trace_.dropped_frees != 0) warnings.push_back(dropped);
  CompleteOlder();
  if (missed_frees_ != 0) {
    warnings.push_back("added " + Counted(missed_frees_, "free") +
                       " where a live address was allocated again");
  }
  if (foreign_ && !options_.device && std::popcount(devices_) > 1) {
    warnings.push_back("the file has " + ListDevices(devices_) +
                       "; all are used, and --device chooses one");
  }
  return std::move(trace_);
}

}  // namespace cucache::trace
