#include "driver/sim/ledger.h"

namespace cucache::detail::sim {
namespace {

// Below this, the driver serves a request from a page that it already has.
constexpr std::size_t kSmallPriceBytes = std::size_t{1} << 20;

// The part of a call's price that every call of its kind pays.
double FlatPrice(const Prices& prices, Call call) {
  if (call >= Call::kAllocate && call <= Call::kUnmap) return 0;
  switch (call) {
    case Call::kCopy:  // These four are the program's work.
    case Call::kFill:
    case Call::kLaunch:
    case Call::kLaunchGraph:
      return 0;
    case Call::kCurrentDevice:
      return prices.current_device;
    case Call::kMemoryInfo:
      return prices.memory_info;
    case Call::kSynchronizeDevice:
      return prices.synchronize_device;
    case Call::kStreamId:
      return prices.stream_id;
    case Call::kQueryCapture:
      return prices.query_capture;
    case Call::kSynchronizeStream:
      return prices.synchronize_stream;
    case Call::kCreateEvent:
      return prices.create_event;
    case Call::kDestroyEvent:
      return prices.destroy_event;
    case Call::kRecordEvent:
      return prices.record_event;
    case Call::kQueryStream:
    case Call::kQueryEvent:
      return prices.query_finished;
    case Call::kSynchronizeEvent:
      return prices.synchronize_event;
    case Call::kWaitEvent:
      return prices.wait_event;
    default:
      return prices.other;
  }
}

}  // namespace

void Ledger::ChargeAllocation(MemoryKind kind, std::size_t bytes, bool async) {
  if (async) {
    async_us_ += prices_.allocate_async;
  } else if (kind == MemoryKind::kPinned) {
    memory_us_ += prices_.allocate_pinned.For(bytes);
  } else {
    memory_us_ += bytes < kSmallPriceBytes ? prices_.allocate_small
                                           : prices_.allocate.For(bytes);
  }
}

void Ledger::ChargeRelease(MemoryKind kind, std::size_t bytes, bool async) {
  if (async) {
    async_us_ += prices_.release_async;
    return;
  }
  ++releases_;
  if (kind == MemoryKind::kPinned) {
    memory_us_ += prices_.release_pinned.For(bytes);
  } else {
    memory_us_ += bytes < kSmallPriceBytes ? prices_.release_small
                                           : prices_.release.For(bytes);
  }
}

CallCosts Ledger::Total(const Calls& calls) const {
  const auto count = [&](Call call) { return calls.Count(call, call); };
  double other_us = async_us_;
  for (int i = 0; i < kCallKinds; ++i) {
    const auto call = static_cast<Call>(i);
    other_us += static_cast<double>(count(call)) * FlatPrice(prices_, call);
  }
  other_us += static_cast<double>(pending_queries_) *
              (prices_.query_pending - prices_.query_finished);
  return {.memory_ns = 1000 * memory_us_,
          .other_ns = 1000 * other_us,
          .releases = releases_,
          .host_waits = count(Call::kSynchronizeEvent) +
                        count(Call::kSynchronizeStream) +
                        count(Call::kSynchronizeDevice),
          .fences = count(Call::kWaitEvent)};
}

void Ledger::Reset() {
  memory_us_ = async_us_ = 0;
  releases_ = pending_queries_ = 0;
}

}  // namespace cucache::detail::sim
