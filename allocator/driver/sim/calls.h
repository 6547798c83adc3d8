// The door that every call comes through: it is counted, shown to the hook and
// perhaps made to fail. With no hook or failure set, that takes no lock.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/fork.h"
#include "driver/sim/common.h"

namespace cucache::detail::sim {

inline constexpr int kCallKinds = static_cast<int>(Call::kOther) + 1;

// What CUDA keeps for each host thread. It outlives the thread, whose exit
// handlers may still make calls. Only that thread writes to it.
struct alignas(64) Thread {
  std::uint64_t id = 0;
  int device = 0;
  CaptureMode mode = CaptureMode::kGlobal;
  bool foreign_context = false;
  bool unbound = false;  // It has given up its context, through the driver API.
  std::array<std::atomic<std::uint64_t>, kCallKinds> calls{};

  void Count(Call call) {
    std::atomic<std::uint64_t>& count = calls[static_cast<int>(call)];
    count.store(count.load(std::memory_order_relaxed) + 1,
                std::memory_order_relaxed);
  }
};

class Calls {
 public:
  Calls();

  Thread& thread() { return cache_.owner == id_ ? *cache_.thread : Register(); }

  // Enters a call if that takes no more than counting it, and otherwise does
  // nothing and returns null.
  Thread* TryEnter(Call call) {
    if (cache_.owner != open_to_.load(std::memory_order_relaxed))
      return nullptr;
    Thread& thread = *cache_.thread;
    thread.Count(call);
    return &thread;
  }

  Status Enter(Call call) {
    return TryEnter(call) != nullptr ? Status::kSuccess : EnterSlowly(call);
  }

  // The calls of the kinds from `first` to `last` since ResetCounts.
  std::uint64_t Count(Call first, Call last) const;
  void ResetCounts();

  // With no `call`, calls of every kind count towards `nth`.
  void Fail(std::optional<Call> call, Status status, std::uint64_t nth,
            std::uint64_t times);
  void SetSticky(Status status);
  void ClearFailures();
  std::uint64_t injected() const;
  void SetHook(std::function<void(Call)> hook);

 private:
  struct Failure {
    std::optional<Call> call;
    Status status;
    std::uint64_t skip;
    std::uint64_t times;
  };
  // The calling thread's record in the simulator that it used last.
  struct Cache {
    std::uint64_t owner;
    Thread* thread;
    std::uint64_t thread_id;
  };
  [[gnu::tls_model("initial-exec")]] static constinit thread_local Cache cache_;

  static constexpr std::uint64_t kNobody = UINT64_MAX;

  Thread& Register();
  Status EnterSlowly(Call call);
  Status Intercept(Call call);
  // These two need the lock.
  std::uint64_t Total(int call) const;
  void Rearm();

  const std::uint64_t id_;  // Unlike an address, never another simulator's.
  // `id_`, or kNobody while a hook or a failure is set, so that one comparison
  // tells a thread both that its cached record is ours and that nothing is set.
  std::atomic<std::uint64_t> open_to_ = id_;

  mutable ForkHeldMutex mutex_;
  std::unordered_map<std::uint64_t, Thread> threads_;
  std::array<std::uint64_t, kCallKinds> counts_at_reset_{};
  std::vector<Failure> failures_;
  Status sticky_ = Status::kSuccess;
  std::uint64_t injected_ = 0;
  std::shared_ptr<std::function<void(Call)>> hook_;
};

}  // namespace cucache::detail::sim
