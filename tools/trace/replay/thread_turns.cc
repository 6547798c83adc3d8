#include "trace/replay/thread_turns.h"

#include <algorithm>
#include <utility>

namespace cucache::trace {
namespace {

std::vector<std::size_t> LastEvents(std::span<const Event> events,
                                    std::uint32_t runners) {
  std::vector<std::size_t> last(runners);
  for (std::size_t i = 0; i < events.size(); ++i) {
    last[events[i].thread % runners] = i;
  }
  return last;
}

std::uint32_t MostAlive(std::span<const Event> events,
                        const std::vector<std::size_t>& last_events) {
  std::uint32_t started = 0;
  std::uint32_t ended = 0;
  std::uint32_t most = 0;
  for (std::size_t i = 0; i < events.size(); ++i) {
    started = std::max(started, events[i].thread + 1);
    most = std::max(most, started - ended);
    ended += last_events[events[i].thread] == i;
  }
  return most;
}

}  // namespace

void ThreadTurns::Runner::Wake() {
  const std::lock_guard lock(mutex_);
  woken_ = true;
  changed_.notify_one();
}

void ThreadTurns::Runner::Wait(bool soon) {
  for (int i = 0; soon && i < 4 && !woken_; ++i) std::this_thread::yield();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return woken_.exchange(false); });
}

ThreadTurns::ThreadTurns(const Trace& trace)
    : events_(trace.events), last_events_(1) {
  if (trace.threads > 1) last_events_ = LastEvents(events_, trace.threads);
  if (trace.threads > kMaxThreads &&
      MostAlive(events_, last_events_) > kMaxThreads) {
    last_events_ = LastEvents(events_, kMaxThreads);
  }
  runners_.resize(last_events_.size());
  runners_[0] = std::make_unique<Runner>();
}

void ThreadTurns::Run(const Stretch& play) {
  if (runners_.size() == 1) return play(0, events_.size());
  play_ = &play;
  next_ = 0;
  Serve(0);
  // Only an error leaves threads waiting. Each ends, and wakes the caller.
  for (std::uint32_t i = 1; i < runners_.size(); ++i) {
    if (!runners_[i]) continue;
    runners_[i]->Wake();
    runners_[0]->Wait();
    std::exchange(retired_, nullptr)->thread.join();
  }
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

// Entered, and left by the caller's thread, with the baton.
void ThreadTurns::Serve(std::uint32_t self) {
  Runner& runner = *runners_[self];
  while (true) {
    if (retired_) std::exchange(retired_, nullptr)->thread.join();
    PlayStretch(self);
    const bool over = next_ == events_.size();
    if (over && self == 0) return;
    const std::uint32_t to = over ? 0 : RunnerOf(next_);
    if (self != 0 && next_ > last_events_[self]) {
      retired_ = std::move(runners_[self]);
      return runners_[to]->Wake();
    }
    const bool soon =
        next_ + 2 < events_.size() &&
        (RunnerOf(next_ + 1) == self || RunnerOf(next_ + 2) == self);
    runners_[to]->Wake();
    runner.Wait(soon);
  }
}

// Plays what is next if it is this runner's, and readies the runner after.
void ThreadTurns::PlayStretch(std::uint32_t self) {
  try {
    const std::size_t begin = next_;
    while (next_ < events_.size() && RunnerOf(next_) == self) ++next_;
    if (next_ != begin) (*play_)(begin, next_);
    if (next_ < events_.size()) Start(RunnerOf(next_));
  } catch (...) {
    error_ = std::current_exception();
    next_ = events_.size();
  }
}

void ThreadTurns::Start(std::uint32_t index) {
  if (runners_[index]) return;
  auto runner = std::make_unique<Runner>();
  runner->thread = std::thread([this, index, waiting = runner.get()] {
    waiting->Wait();
    Serve(index);
  });
  runners_[index] = std::move(runner);
}

}  // namespace cucache::trace
