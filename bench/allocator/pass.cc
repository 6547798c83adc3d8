#include "bench/allocator/pass.h"

#include <algorithm>
#include <ctime>
#include <stdexcept>

#include "bench/workloads/forms.h"

namespace bench {
namespace {

constexpr std::size_t kWarmPass = 10;
constexpr Op kKeep = {.bytes = 256, .row_bytes = 256, .rows = 1};
constexpr Op kLetGo = {.bytes = 256};

std::vector<cudaStream_t> HandlesOf(const std::vector<RawStream>& streams) {
  std::vector<cudaStream_t> handles(streams.size());
  std::ranges::transform(streams, handles.begin(), &RawStream::get);
  return handles;
}

}  // namespace

Pass::Pass(const Entry& entry, const Workload& workload)
    : workload_(workload),
      slots_(workload.slots),
      streams_(workload.streams),
      handles_(HandlesOf(streams_)),
      contestant_(entry.make({handles_, workload.peak_live_bytes})) {}

Pass::~Pass() {
  const auto done = std::span(workload_.ops).first(done_);
  contestant_->Replay(ClosingFrees(done, slots_.size()), slots_.data());
  if (kept_ != nullptr) contestant_->Replay({&kLetGo, 1}, &kept_);
}

bool Pass::Advance(std::size_t count) {
  const std::size_t goal =
      done_ + std::min(count, workload_.ops.size() - done_);
  done_ = crew_.Run(workload_, done_, goal, [&](std::span<const Op> ops) {
    return contestant_->Replay(ops, slots_.data());
  });
  return done_ == goal;
}

void Pass::MustAdvance(std::size_t count) {
  if (!Advance(count)) {
    throw std::runtime_error("out of memory at operation " +
                             std::to_string(done_ + 1));
  }
}

std::size_t Pass::AdvanceRegardless(std::size_t count) {
  const std::size_t goal =
      done_ + std::min(count, workload_.ops.size() - done_);
  std::size_t failures = 0;
  for (; !Advance(goal - done_); ++failures) {
    slots_[workload_.ops[done_++].slot] = nullptr;  // Whose free does nothing.
  }
  return failures;
}

bool Pass::KeepOneBlock() {
  return contestant_->Replay({&kKeep, 1}, &kept_) == 1;
}

std::optional<std::size_t> PollPeakHeld(Pass& pass, const Workload& workload) {
  std::size_t least = pass.free_bytes_before();
  for (const Op& op : workload.ops) {
    if (!pass.Advance(1)) return std::nullopt;
    if (op.rows != 0) least = std::min(least, FreeBytes());
  }
  return pass.free_bytes_before() - least;
}

WarmPass::WarmPass(const Entry& entry, const Workload& workload, bool jittered)
    : current_(Closed(OnOneThread(workload))), pass_(entry, current_) {
  const Workload exact = jittered ? current_ : Workload();
  if (!pass_.KeepOneBlock()) throw std::bad_alloc();
  for (std::size_t n = 0;; ++n) {
    if (jittered) current_ = Jittered(exact, 1, n);
    peak_live_bytes_ = std::max(peak_live_bytes_, current_.peak_live_bytes);
    if (n + 1 == kWarmPass) return;
    const std::clock_t start = std::clock();
    pass_.MustAdvance();
    const double ns =
        1e9 * (std::clock() - start) / CLOCKS_PER_SEC / current_.ops.size();
    host_ns_ = n == 0 ? ns : std::min(host_ns_, ns);
    pass_.Rewind();
  }
}

}  // namespace bench
