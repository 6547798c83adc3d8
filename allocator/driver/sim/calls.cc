#include "driver/sim/calls.h"

namespace cucache::detail::sim {
namespace {

std::uint64_t NewId() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

bool NeedsContext(Call call) {
  return call != Call::kDeviceCount && call != Call::kCurrentDevice &&
         call != Call::kGetDeviceInfo;
}

}  // namespace

constinit thread_local Calls::Cache Calls::cache_{};

Calls::Calls() : id_(NewId()) {}

Thread& Calls::Register() {
  if (cache_.thread_id == 0) cache_.thread_id = NewId();
  const std::lock_guard lock(mutex_);
  Thread& thread = threads_[cache_.thread_id];
  thread.id = cache_.thread_id;
  cache_.owner = id_;
  cache_.thread = &thread;
  return thread;
}

Status Calls::EnterSlowly(Call call) {
  thread().Count(call);
  return open_to_.load(std::memory_order_relaxed) == id_ ? Status::kSuccess
                                                         : Intercept(call);
}

Status Calls::Intercept(Call call) {
  std::unique_lock lock(mutex_);
  if (const auto hook = hook_) {
    lock.unlock();
    (*hook)(call);
    lock.lock();
  }
  if (call == Call::kOther) return Status::kSuccess;
  Status status = NeedsContext(call) ? sticky_ : Status::kSuccess;
  for (Failure& failure : failures_) {
    if (failure.call.value_or(call) != call) continue;
    if (failure.skip > 0) {
      --failure.skip;
    } else if (!Failed(status)) {
      --failure.times;
      status = failure.status;
    }
  }
  std::erase_if(failures_, [](const Failure& f) { return f.times == 0; });
  Rearm();
  if (Failed(status)) ++injected_;
  return status;
}

std::uint64_t Calls::Total(int call) const {
  std::uint64_t total = 0;
  for (const auto& [id, thread] : threads_) {
    total += thread.calls[call].load(std::memory_order_relaxed);
  }
  return total;
}

std::uint64_t Calls::Count(Call first, Call last) const {
  const std::lock_guard lock(mutex_);
  std::uint64_t count = 0;
  for (int i = static_cast<int>(first); i <= static_cast<int>(last); ++i) {
    count += Total(i) - counts_at_reset_[i];
  }
  return count;
}

void Calls::ResetCounts() {
  const std::lock_guard lock(mutex_);
  for (int i = 0; i < kCallKinds; ++i) counts_at_reset_[i] = Total(i);
}

void Calls::Fail(std::optional<Call> call, Status status, std::uint64_t nth,
                 std::uint64_t times) {
  if (nth == 0 || times == 0) return;
  const std::lock_guard lock(mutex_);
  failures_.push_back({call, status, nth - 1, times});
  Rearm();
}

void Calls::SetSticky(Status status) {
  const std::lock_guard lock(mutex_);
  sticky_ = status;
  Rearm();
}

void Calls::ClearFailures() {
  const std::lock_guard lock(mutex_);
  failures_.clear();
  sticky_ = Status::kSuccess;
  Rearm();
}

std::uint64_t Calls::injected() const {
  const std::lock_guard lock(mutex_);
  return injected_;
}

void Calls::SetHook(std::function<void(Call)> hook) {
  const std::lock_guard lock(mutex_);
  hook_ = hook ? std::make_shared<decltype(hook)>(std::move(hook)) : nullptr;
  Rearm();
}

void Calls::Rearm() {
  const bool armed = hook_ || !failures_.empty() || Failed(sticky_);
  open_to_ = armed ? kNobody : id_;
}

}  // namespace cucache::detail::sim
