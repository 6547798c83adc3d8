#include "bench/workloads/crew.h"

#include <algorithm>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

namespace bench {

// A thread that runs one task at a time, while its caller waits.
class Crew::Worker {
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

Crew::Crew() = default;
Crew::~Crew() = default;

std::size_t Crew::Run(const Workload& workload, std::size_t begin,
                      std::size_t end, const Replay& replay) {
  while (begin < end) {
    const auto next =
        std::ranges::upper_bound(workload.turns, begin, {}, &Turn::end);
    const Turn turn = next != workload.turns.end() ? *next : Turn{end, 0};
    const std::size_t until = std::min(turn.end, end);
    const auto ops = std::span(workload.ops).subspan(begin, until - begin);
    if (turn.thread == 0) {
      begin += replay(ops);
    } else {
      std::unique_ptr<Worker>& worker = workers_[turn.thread];
      if (worker == nullptr) worker = std::make_unique<Worker>();
      begin += worker->Run(Worker::Task([&] { return replay(ops); }));
    }
    if (begin < until) break;
  }
  return begin;
}

}  // namespace bench
