#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "trace/trace.h"

namespace cucache::trace {

// Runs each stretch of events on a real thread that stands for the trace's, one
// stretch at a time and in order. The threads pass a baton straight to each
// other, and only its holder touches this object. A thread lives from its first
// event to its last; the trace's first thread is the caller.
class ThreadTurns {
 public:
  // With more threads than this alive at once, several share a real one.
  static constexpr std::uint32_t kMaxThreads = 1024;

  using Stretch = std::function<void(std::size_t begin, std::size_t end)>;

  explicit ThreadTurns(const Trace& trace);

  // Rethrows what `play` throws, on any thread, once all have ended.
  void Run(const Stretch& play);

 private:
  class Runner {
   public:
    void Wake();
    // If the baton is due `soon`, yields a few times before it sleeps.
    void Wait(bool soon = false);

    std::thread thread;

   private:
    std::atomic<bool> woken_ = false;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  std::uint32_t RunnerOf(std::size_t event) const {
    return events_[event].thread % runners_.size();
  }
  void Serve(std::uint32_t self);
  void PlayStretch(std::uint32_t self);
  void Start(std::uint32_t index);

  std::span<const Event> events_;
  std::vector<std::size_t> last_events_;  // By runner.
  std::vector<std::unique_ptr<Runner>> runners_;

  const Stretch* play_ = nullptr;
  std::size_t next_ = 0;
  // The runner that has just finished. The next joins it before going on, so
  // that what the allocator does at a thread's exit happens in order too.
  std::unique_ptr<Runner> retired_;
  std::exception_ptr error_;
};

}  // namespace cucache::trace
