// Runs part of a test in a forked child, perhaps while another thread works.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <future>
#include <thread>

#ifndef __has_feature
#define __has_feature(feature) 0  // NOLINT(*-reserved-identifier)
#endif

// AddressSanitizer's malloc has locks that are not held across a fork, so there
// a child hangs if the other thread was allocating.
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
inline constexpr bool kMallocSurvivesFork = false;
#else
inline constexpr bool kMallocSurvivesFork = true;
#endif

// Whether the child got to the end of `body`.
inline bool CompletesInChild(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // Ends a deadlock.
    body();
    _exit(0);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

// Calls `fork_once` many times while another thread repeats `work`, or, where
// malloc would not survive that, after it has done one round.
inline void ForkDuring(const std::function<void()>& work,
                       const std::function<void()>& fork_once) {
  std::atomic<bool> stop{false};
  std::promise<void> begun;
  std::thread other([&] {
    work();
    begun.set_value();
    while (kMallocSurvivesFork && !stop) work();
  });
  begun.get_future().wait();
  if (!kMallocSurvivesFork) other.join();
  for (int i = 0; i < 60; ++i) {
    usleep(200);
    fork_once();
  }
  stop = true;
  if (other.joinable()) other.join();
}
