#include "bench/allocator/pass.h"

#include <algorithm>
#include <condition_variable>
#include <future>
#include <mutex>
#include <stdexcept>
#include <thread>

namespace bench {

// A thread that runs one task at a time, while its caller waits.
class Pass::Worker {
 public:
  using Task = std::packaged_task<std::size_t()>;

  // Gives the task's result, or throws its exception.
  std::size_t Run(Task task) {
    std::future<std::size_t> result = task.get_future();
    {
      const std::lock_guard lock(mutex_);
      next_ = std::move(task);
    }
    posted_.notify_one();
    return result.get();
  }

 private:
  void Serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (posted_.wait(lock, stop, [&] { return next_.valid(); })) {
      std::exchange(next_, {})();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any posted_;
  Task next_;
  std::jthread thread_{[this](const std::stop_token& stop) { Serve(stop); }};
};

Pass::Pass(const Entry& entry, const Workload& workload)
    : workload_(workload), slots_(workload.slots), contestant_(entry.make()) {}

Pass::~Pass() {
  const auto done = std::span(workload_.ops).first(done_);
  contestant_->Replay(ClosingFrees(done, slots_.size()), slots_.data());
}

bool Pass::Advance(std::size_t count) {
  const std::span ops = workload_.ops;
  const std::size_t goal = done_ + std::min(count, ops.size() - done_);
  while (done_ < goal) {
    const auto next =
        std::ranges::upper_bound(workload_.turns, done_, {}, &Turn::end);
    const Turn turn = next != workload_.turns.end() ? *next : Turn{goal, 0};
    const std::size_t end = std::min(turn.end, goal);
    done_ += ReplayOn(turn.thread, ops.subspan(done_, end - done_));
    if (done_ < end) return false;
  }
  return true;
}

void Pass::MustAdvance(std::size_t count) {
  if (!Advance(count)) {
    throw std::runtime_error("out of memory at operation " +
                             std::to_string(done_ + 1));
  }
}

std::size_t Pass::ReplayOn(int thread, std::span<const Op> ops) {
  const auto replay = [&] { return contestant_->Replay(ops, slots_.data()); };
  if (thread == 0) return replay();
  std::unique_ptr<Worker>& worker = workers_[thread];
  if (worker == nullptr) worker = std::make_unique<Worker>();
  return worker->Run(Worker::Task(replay));
}

}  // namespace bench
